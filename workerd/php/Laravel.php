<?php

/**
 * A queue driver that sends Laravel's jobs to workerd, and the task that runs them there.
 * It needs Workerd.php.
 */

declare(strict_types=1);

namespace Workerd\Laravel;

use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Foundation\Application;
use Illuminate\Contracts\Queue\Job as JobContract;
use Illuminate\Contracts\Queue\Queue as QueueContract;
use Illuminate\Queue\Connectors\ConnectorInterface;
use Illuminate\Queue\Jobs\Job as BaseJob;
use Illuminate\Queue\MaxAttemptsExceededException;
use Illuminate\Queue\Queue as BaseQueue;
use Illuminate\Queue\Worker;
use Illuminate\Queue\WorkerOptions;
use Illuminate\Support\Facades\Facade;
use Illuminate\Support\ServiceProvider;
use Workerd\Client;
use Workerd\Fail;
use Workerd\Finished;
use Workerd\Job;
use Workerd\Retry;
use Workerd\Snooze;

/** Adds the queue connection `workerd`. */
final class Provider extends ServiceProvider implements ConnectorInterface
{
    public function boot(): void
    {
        $key = 'queue.connections.workerd';
        $this->app['config']->set($key, $this->app['config']->get($key, []) + ['driver' => 'workerd']);
        $this->app->singleton(RunJob::class);
        $this->callAfterResolving('queue', fn ($queues) => $queues->addConnector('workerd', fn () => $this));
    }

    public function connect(array $config): Queue
    {
        $isInATask = getenv('WORKERD_SPOOL') || getenv('WORKERD_SOCKET');
        $client = isset($config['url'])
            ? Client::http($config['url'], $config['token'] ?? '')
            : Client::spool($config['spool'] ?? ($isInATask ? null : $this->app->basePath('spool')));
        return new Queue($client, $config);
    }
}

final class Queue extends BaseQueue implements QueueContract
{
    public function __construct(private readonly Client $client, private readonly array $config)
    {
        $this->dispatchAfterCommit = $config['after_commit'] ?? false;
    }

    public function push($job, $data = '', $queue = null)
    {
        return $this->later(0, $job, $data, $queue);
    }

    public function later($delay, $job, $data = '', $queue = null)
    {
        $submit = fn ($payload, $queue, $delay) => $this->pushRaw($payload, $queue, ['delay' => $delay]);
        return $this->enqueueUsing($job, $this->createPayload($job, $queue, $data), $queue, $delay, $submit);
    }

    public function pushRaw($payload, $queue = null, array $options = [])
    {
        $queue ??= $this->config['queue'] ?? null;
        $class = json_decode($payload, true)['displayName'] ?? '';
        return $this->client->submit(
            $this->config['tasks'][$class] ?? 'laravel',
            ['payload' => $payload, 'connection' => $this->connectionName, 'queue' => $queue],
            queue: $queue,
            delay: max($this->secondsUntil($options['delay'] ?? 0), 0) ?: null,
        )->id;
    }

    public function pop($queue = null)
    {
        throw new \LogicException('workerd runs these jobs itself, so queue:work is not needed');
    }

    public function size($queue = null)
    {
        throw new \LogicException('`workerd status` tells how many jobs wait');
    }
}

/** The task. Laravel's own worker runs the job, so its events, middleware and $tries all apply. */
final class RunJob
{
    private readonly Worker $worker;
    private ?\Throwable $timeout = null;

    public function __construct(private readonly Application $app)
    {
        $this->worker = $app['queue.worker']->setCache($app['cache.store']);
    }

    /** $try travels in the arguments, since workerd's attempts also count checkpoints, waits and stops. */
    public function run(string $payload, string $connection = 'workerd', ?string $queue = null, int $try = 1): void
    {
        $job = new QueuedJob($this->app, $payload, $connection, $queue ?? 'default', $try);
        Job::current()->onExit = fn ($message) => $this->abandon($job, $message);
        $error = null;
        try {
            $this->startTimer($job);
            $this->worker->process($connection, $job, new WorkerOptions());
        } catch (\Throwable $error) {
            $this->app[ExceptionHandler::class]->report($error);
        } finally {
            $this->stopTimer($job);
            $this->forgetJobsState();
        }
        $job->tellWorkerd($error);
    }

    /** It ends the process, since the job could catch an exception and seem to succeed. */
    private function startTimer(QueuedJob $job): void
    {
        if ($job->timeLimit()) {
            $onAlarm = function () use ($job): never {
                $message = "{$job->resolveName()} did not end within its \$timeout of {$job->timeLimit()}s";
                $this->timeout = new MaxAttemptsExceededException($message);
                exit(1);
            };
            pcntl_signal(SIGALRM, $onAlarm, restart_syscalls: false);
            pcntl_alarm($job->timeLimit());
        }
    }

    private function stopTimer(QueuedJob $job): void
    {
        if ($job->timeLimit()) {
            pcntl_alarm(0);
        }
    }

    /** Laravel treats the end of the process as an exception, so $tries, failed() and batches go on working. */
    private function abandon(QueuedJob $job, string $message): void
    {
        $this->stopTimer($job);
        $error = $this->timeout ?? new \ErrorException($message);
        $handle = fn () => $this->handleJobException($job->getConnectionName(), $job, new WorkerOptions(), $error);
        try {
            if ($this->timeout && !empty($job->payload()['failOnTimeout'])) {
                $job->fail($error);
            }
            $handle->call($this->worker); // the method is protected
        } catch (\Throwable $error) {
            $job->tellWorkerd($error);
        }
    }

    /** As queue:work does. */
    private function forgetJobsState(): void
    {
        if (method_exists($this->app['log']->driver(), 'withoutContext')) {
            $this->app['log']->withoutContext();
        }
        $this->app->forgetScopedInstances();
        Facade::clearResolvedInstances();
    }
}

/** Notes what Laravel decides about one attempt. */
final class QueuedJob extends BaseJob implements JobContract
{
    private const MOST_RETRIES = 25; // that workerd grants by default; a Snooze needs none

    private int $delay = 0;
    private ?\Throwable $failure = null;
    private Finished|Snooze|null $turnOver = null;
    private ?array $decoded = null;

    public function __construct(
        Application $app,
        private readonly string $body,
        string $connection,
        string $queue,
        private readonly int $try,
    ) {
        $this->container = $app;
        $this->connectionName = $connection;
        $this->queue = $queue;
    }

    public function getJobId()
    {
        return Job::current()->id;
    }

    public function getRawBody()
    {
        return $this->body;
    }

    public function payload()
    {
        return $this->decoded ??= parent::payload();
    }

    public function attempts()
    {
        return $this->try;
    }

    /** In seconds, or 0. As with queue:work, it takes the pcntl extension. */
    public function timeLimit(): int
    {
        return extension_loaded('pcntl') ? max((int) $this->timeout(), 0) : 0;
    }

    public function fire()
    {
        try {
            parent::fire();
        } catch (Finished | Snooze $turnOver) { // Laravel would take it for an error
            $this->turnOver = $turnOver;
        } catch (Fail $error) {
            $this->fail($error);
            throw $error;
        }
    }

    public function release($delay = 0)
    {
        parent::release($delay);
        $this->delay = $this->secondsUntil($delay);
    }

    public function fail($e = null)
    {
        $this->failure ??= $e;
        parent::fail($e);
    }

    /** Returns only if the job has succeeded. */
    public function tellWorkerd(?\Throwable $error): void
    {
        if ($this->isReleased() && !$this->hasFailed()) {
            if ($this->try < $this->mostAttempts()) {
                throw $this->nextTry($error);
            }
            $this->fail(new MaxAttemptsExceededException("{$this->resolveName()} has been attempted too many times"));
        }
        if ($cause = $this->failure ?? $error) {
            throw new Fail(previous: $cause);
        }
        if ($this->hasFailed()) {
            throw new Fail('the job called fail()');
        }
        if ($this->turnOver) {
            throw $this->turnOver;
        }
    }

    private function nextTry(?\Throwable $error): Retry|Snooze
    {
        $args = [
            'payload' => $this->body,
            'connection' => $this->connectionName,
            'queue' => $this->queue,
            'try' => $this->try + 1,
        ];
        return $error && $this->try <= self::MOST_RETRIES
            ? new Retry(delay: $this->delay, args: $args, previous: $error)
            : new Snooze($this->delay, $args);
    }

    private function mostAttempts(): int
    {
        $tries = (int) ($this->maxTries() ?? 1);
        return $tries && !$this->retryUntil() ? $tries : PHP_INT_MAX;
    }
}
