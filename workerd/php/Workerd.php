<?php

/**
 * workerd for PHP 8.1 and later, in one file with no dependencies.
 *
 * Client submits jobs, Handle follows one, Callback checks what workerd posts back.
 * Worker runs jobs in a long-lived process, and Job is the one that is running.
 */

declare(strict_types=1);

namespace Workerd;

class WorkerdException extends \RuntimeException {}

/** A job cannot be written down. Nothing was submitted. */
final class InvalidJob extends WorkerdException {}

/** The spool or the server does not take jobs, or does not tell about them. */
final class Unreachable extends WorkerdException {}

final class Timeout extends WorkerdException {}

final class BadSignature extends WorkerdException {}

/** The server refused the jobs in $rejected. Those in $accepted run. */
final class Rejected extends WorkerdException
{
    public function __construct(public readonly array $rejected, public readonly array $accepted)
    {
        parent::__construct("job {$rejected[0]['line']} was rejected: {$rejected[0]['reason']}");
    }
}

/** A job failed, was cancelled or expired. */
final class JobFailed extends WorkerdException
{
    public function __construct(public readonly array $record)
    {
        $cause = $record['error'] ? ": {$record['error']['message']}" : '';
        parent::__construct("job {$record['id']} {$record['state']}$cause");
    }
}

/** A job succeeded, but its result was not kept. */
final class ResultOmitted extends WorkerdException
{
    public function __construct(public readonly array $record)
    {
        parent::__construct("job {$record['id']} succeeded, but has no result: {$record['result_omitted']}");
    }
}

/** A task throws this to be tried again, after $delay or else its back-off, and with $args if given. */
class Retry extends \RuntimeException
{
    public function __construct(
        string $message = '',
        public readonly int|float|string|\DateTimeInterface|null $delay = null,
        public readonly ?array $args = null,
        ?\Throwable $previous = null,
    ) {
        parent::__construct($message ?: ($previous ? '' : 'the task asked to be tried again'), 0, $previous);
    }
}

/** As Retry, but it is no error, and spends no retry. `catch (Exception)` lets it pass. */
final class Snooze extends \Error
{
    public function __construct(
        public readonly int|float|string|\DateTimeInterface|null $delay = null,
        public readonly ?array $args = null,
    ) {
        parent::__construct('the task asked to go on later');
    }
}

/** A task throws this to fail its job now, whatever retries it has left. */
class Fail extends \RuntimeException {}

final class Client
{
    private const FIELDS = [
        'task', 'args', 'id', 'reply', 'queue', 'priority', 'delay', 'run_at',
        'expires_in', 'expires_at', 'unique', 'replace', 'revision', 'lock', 'tenant',
        'after', 'callback', 'meta',
    ];

    private static array $onSubmit = [];

    private function __construct(private readonly Route $route) {}

    /** Runs on every submit, and returns entries for the jobs' `meta`, such as a trace context. */
    public static function onSubmit(callable $hook): void
    {
        self::$onSubmit[] = $hook;
    }

    /** In a task, leave $folder out. That works on a host with no spool too. */
    public static function spool(?string $folder = null): self
    {
        if ($folder === null && !getenv('WORKERD_SPOOL') && getenv('WORKERD_SOCKET')) {
            return new self(new Local(getenv('WORKERD_SOCKET')));
        }
        $folder ??= getenv('WORKERD_SPOOL')
            ?: throw new Unreachable('name the spool, or set WORKERD_SPOOL');
        return new self(new Spool(rtrim($folder, '/')));
    }

    /** $tls holds PHP's SSL context options, such as cafile. */
    public static function http(
        string $url,
        #[\SensitiveParameter]
        string $token,
        float $retryFor = 10,
        array $tls = [],
    ): self {
        return new self(new Http(rtrim($url, '/'), trim($token), $retryFor, $tls));
    }

    /** Job fields are named arguments: submit('resize', ['path' => $path], reply: true). */
    public function submit(string $task, mixed $args = null, mixed ...$fields): Handle
    {
        return $this->submitMany([['task' => $task, 'args' => $args] + $fields])[0];
    }

    /**
     * Submits arrays of job fields in one write. They are safely stored when this returns.
     *
     * @return list<Handle>
     */
    public function submitMany(iterable $jobs): array
    {
        $name = sprintf('%013x', (int) (microtime(true) * 1e6)) . bin2hex(random_bytes(4));
        [$body, $handles] = ['', []];
        $meta = array_replace([], ...array_map(fn ($hook) => $hook() ?? [], self::$onSubmit));
        foreach ($jobs as $job) {
            $job = self::checked($job);
            if ($meta) {
                $job['meta'] = (array) ($job['meta'] ?? []) + $meta;
            }
            if (filter_var($job['replace'] ?? false, FILTER_VALIDATE_BOOL)) {
                $job['revision'] ??= $name; // so that a request which is repeated replaces nothing again
            }
            $chosen = isset($job['id']);
            $job['id'] = $chosen ? self::id($job['id']) : sprintf('%s%05x', $name, count($handles));
            $line = Json::encode($job, "{$job['task']}: ");
            $body .= "$line\n";
            $replies = filter_var($job['reply'] ?? false, FILTER_VALIDATE_BOOL);
            $route = $chosen && $replies ? $this->route->forReusedId($job['id'], $name, $line) : $this->route;
            $handles[] = new Handle($this, $route, $job['id'], !$replies && $route instanceof Spool);
        }
        if ($handles) {
            $this->route->send($name, $body);
        }
        return $handles;
    }

    /** The handle of an earlier job. In the spool, only one with reply: true can be seen. */
    public function handle(string|int $id): Handle
    {
        self::id(strtr((string) $id, '@', '.')); // the ids of children have an @
        return new Handle($this, $this->route, (string) $id);
    }

    /** Makes or changes a schedule: putSchedule('digest-17', task: 'digest', cron: '0 9 * * *'). */
    public function putSchedule(string $name, mixed ...$keys): Handle
    {
        return $this->verb('put_schedule', ['name' => $name] + $keys);
    }

    public function deleteSchedule(string $name): Handle
    {
        return $this->verb('delete_schedule', ['name' => $name]);
    }

    /** @internal The result() of its handle throws if the daemon has refused it. */
    public function verb(string $verb, array $args): Handle
    {
        return $this->submit("workerd.$verb", $args, reply: $this->route instanceof Spool);
    }

    /** @internal */
    public static function checked(mixed $job): array
    {
        if (!is_array($job) || !is_string($job['task'] ?? null) || $job['task'] === '') {
            throw new InvalidJob("a job must be an array that names its task: ['task' => 'NAME']");
        }
        foreach ($job as $name => $value) {
            if (!in_array($name, self::FIELDS, true)) {
                $known = implode(', ', self::FIELDS);
                throw new InvalidJob("{$job['task']}: unknown field \"$name\"; use one of: $known");
            }
            $job[$name] = $name === 'args' ? $value : Json::time($value);
        }
        if (isset($job['after'])) {
            $needs = is_array($job['after']) ? array_values($job['after']) : [$job['after']];
            $job['after'] = array_map(fn ($each) => $each instanceof Handle ? $each->id : $each, $needs);
        }
        return $job;
    }

    private static function id(mixed $id): string
    {
        if (!(is_string($id) || is_int($id)) || !preg_match('/^[A-Za-z0-9._:-]{1,200}$/D', "$id")) {
            throw new InvalidJob('an id is 1 to 200 letters, digits and . _ : -, or an integer');
        }
        return "$id";
    }
}

final class Handle
{
    private ?Handle $retry = null; // until that is done, the old end still shows

    /** @internal */
    public function __construct(
        private readonly Client $client,
        private readonly Route $route,
        public readonly string $id,
        private readonly bool $silent = false,
    ) {}

    /** Sends a value that the job waits for. Sending it again under its $id changes nothing. */
    public function signal(string $name, mixed $value = null, string|int|null $id = null): self
    {
        return $this->client->verb('signal', ['job' => $this->id, 'name' => $name, 'value' => $value, 'id' => $id]);
    }

    public function cancel(): self
    {
        return $this->client->verb('cancel', ['job' => $this->id]);
    }

    /** Runs a failed, cancelled or expired job again. result() then waits for its new end. */
    public function retry(): self
    {
        return $this->retry = $this->client->verb('retry', ['job' => $this->id]);
    }

    /** The record as it is now, with state and progress; null if none is known yet. */
    public function record(): ?array
    {
        return $this->followed()->record($this->id);
    }

    /** The record, once the job has ended in any state. */
    public function wait(float $timeout = 30): array
    {
        $deadline = now() + $timeout;
        $this->retry?->wait($timeout);
        $this->retry = null;
        for ($pause = 0.0002; ; $pause = min($pause * 1.2, 0.02)) {
            if ($record = $this->followed()->ended($this->id, max($deadline - now(), 0))) {
                return $record;
            }
            if (now() >= $deadline) {
                throw new Timeout("job $this->id has not ended after {$timeout}s");
            }
            usleep((int) ($pause * 1e6));
        }
    }

    /** What the task returned. Throws JobFailed, ResultOmitted or Timeout. */
    public function result(float $timeout = 30): mixed
    {
        $record = $this->wait($timeout);
        if ($record['state'] !== 'succeeded') {
            throw new JobFailed($record);
        }
        if (isset($record['result_omitted'])) {
            throw new ResultOmitted($record);
        }
        return $record['result'];
    }

    private function followed(): Route
    {
        if ($this->silent) {
            throw new WorkerdException(
                "job $this->id asked for no reply, so the spool will never tell how it ends; "
                . 'submit it with reply: true'
            );
        }
        return $this->route;
    }
}

final class Callback
{
    /**
     * The job's record, or for format "form" its fields, if workerd signed this request lately.
     * $headers and $body default to the current request's.
     */
    public static function verify(
        #[\SensitiveParameter]
        string $secret,
        ?array $headers = null,
        ?string $body = null,
        int $tolerance = 300,
    ): array {
        $secret = trim(str_replace("\u{FEFF}", '', $secret));
        $key = str_starts_with($secret, 'whsec_') ? base64_decode(substr($secret, 6), true) : $secret;
        if ($key === false || $key === '' || str_contains($secret, "\n")) {
            throw new WorkerdException('the secret must be one line of outbound.secret_file');
        }
        $given = [];
        foreach ($headers ?? $_SERVER as $name => $value) {
            $name = preg_replace('/^http-/', '', strtr(strtolower("$name"), '_', '-'));
            $given[$name] = is_array($value) ? reset($value) : $value;
        }
        $body ??= file_get_contents('php://input');
        [$id, $time] = [$given['webhook-id'] ?? '', $given['webhook-timestamp'] ?? ''];
        $expected = 'v1,' . base64_encode(hash_hmac('sha256', "$id.$time.$body", $key, true));
        $signatures = explode(' ', $given['webhook-signature'] ?? '');
        if (!array_filter($signatures, fn ($each) => hash_equals($expected, $each))) {
            throw new BadSignature('the request was not signed with this secret');
        }
        if (abs(time() - (int) $time) > $tolerance) {
            throw new BadSignature("the signature's time is over {$tolerance}s from this host's");
        }
        if (str_starts_with($body, '{')) {
            return Json::decode($body);
        }
        parse_str($body, $fields);
        return $fields;
    }
}

/** The job that this code runs as: in a Worker, or as a command's script. */
final class Job
{
    private const TRY_AGAIN = 75;

    /** @internal */
    public static ?self $current = null;

    /** @internal Gets the message of a fatal error or an exit in a Worker, and may throw another ending. */
    public ?\Closure $onExit = null;

    private ?Steps $steps = null;

    /** @internal $number is what a Worker's lines call the job; a command has none. */
    public function __construct(
        public readonly string $id,
        public readonly string $task,
        public readonly int $attempt,
        public readonly mixed $args,
        public readonly ?float $dueAt,
        private readonly Link $link,
        private readonly ?int $number = null,
    ) {}

    public static function current(): self
    {
        if (!self::$current && !getenv('WORKERD_FD')) {
            throw new WorkerdException('this code is a workerd task; run it with `workerd try TASK`');
        }
        return self::$current ??= new self(
            getenv('WORKERD_JOB_ID'),
            getenv('WORKERD_TASK'),
            (int) getenv('WORKERD_ATTEMPT'),
            Json::decode(file_get_contents('php://stdin') ?: 'null'),
            (float) getenv('WORKERD_DUE_AT') ?: null,
            new Link((int) getenv('WORKERD_FD')),
        );
    }

    /** Cheap enough to call for every item. */
    public function progress(int|float $done, int|float|null $total = null, string $message = ''): void
    {
        $words = preg_replace('/\s+/', ' ', Json::decode(Json::lossy($message)));
        $this->tell('progress', Json::encode($done, 'done') . ' ' . Json::encode($total, 'total') . " $words");
    }

    /** Stores $value as saved(). Does not return if the turn is over; the job then runs again. */
    public function checkpoint(mixed $value): void
    {
        $this->ask('checkpoint', Json::encode($value, 'checkpoint'));
    }

    /** The value of the last checkpoint, or null. */
    public function saved(): mixed
    {
        return Json::decode($this->ask('saved'));
    }

    /** The results of the jobs named in `after`, by id. */
    public function results(): array
    {
        return Json::decode($this->ask('results'));
    }

    public function meta(): array
    {
        return Json::decode($this->ask('meta'));
    }

    /** Calls $function and stores its value. In later attempts, gives that value instead. */
    public function step(string $name, callable $function, mixed ...$args): mixed
    {
        return $this->steps()->run($name, fn () => $function(...$args));
    }

    /** Goes on once this much time has passed since the job first came here. */
    public function sleep(string $name, int|float|string $duration): void
    {
        $this->steps()->wait('sleep', $name, $duration);
    }

    /** The value of the next signal with this name. Throws Timeout. */
    public function waitFor(string $name, int|float|string|null $timeout = null): mixed
    {
        return $this->steps()->wait('wait_for', $name, $timeout);
    }

    /** Runs child jobs, and gives their results in order. Throws JobFailed unless told not to. */
    public function gather(string $name, iterable $jobs, bool $returnFailures = false): array
    {
        return $this->steps()->gather($name, $jobs, $returnFailures);
    }

    /** @internal The attempt ends with $error. */
    public function failWith(\Throwable $error): void
    {
        $this->steps?->reopenCausesOf($error);
    }

    private function steps(): Steps
    {
        return $this->steps ??= new Steps($this->ask(...));
    }

    /** Ends the job with $result. A command needs `result: json`, and must print nothing else. */
    public function finish(mixed $result): never
    {
        if ($this->number !== null) {
            throw new Finished($result);
        }
        echo Json::encode($result, 'result');
        exit(0);
    }

    /** Ends this attempt, and asks for another. */
    public function retry(): never
    {
        $this->number === null ? exit(self::TRY_AGAIN) : throw new Retry();
    }

    private function tell(string $verb, string $value = ''): void
    {
        if ($this !== self::$current) {
            throw new WorkerdException("job $this->id has ended");
        }
        $this->link->write($this->number === null ? "$verb $value" : "$verb $this->number $value");
    }

    private function ask(string $verb, string $value = ''): string
    {
        $this->tell($verb, $value);
        $line = $this->link->read() ?? throw new WorkerdException('workerd has gone');
        $answer = $this->number === null ? $line : explode(' ', $line, 3)[2];
        if ($answer === 'stop') {
            $this->number === null ? exit(0) : throw new Finished(null);
        }
        return $answer;
    }
}

/** @internal A job's steps. workerd keeps them, and says which are to run. */
final class Steps
{
    private bool $isInside = false;
    /** @var \WeakMap<\Throwable, string> the number of the step that each exception came from */
    private \WeakMap $failures;

    public function __construct(private readonly \Closure $ask)
    {
        $this->failures = new \WeakMap();
    }

    public function run(string $name, \Closure $function): mixed
    {
        [$answer, $rest] = $this->begin('step', $name);
        if ($answer === 'done') {
            return Json::decode($rest);
        }
        if ($answer === 'failed') {
            [$number, $error] = explode(' ', $rest, 2);
            throw $this->failure($number, self::rebuilt(Json::decode($error)));
        }
        $this->isInside = true;
        try {
            $value = self::encoded($name, $function());
        } catch (Finished|Snooze $ending) {
            throw $ending;
        } catch (\Throwable $error) {
            ($this->ask)('failed', "$rest " . Json::lossy(self::described($error)));
            throw $this->failure($rest, $error);
        } finally {
            $this->isInside = false;
        }
        ($this->ask)('done', "$rest $value");
        return Json::decode($value); // as a replay will see it
    }

    public function wait(string $verb, string $name, int|float|string|null $time): mixed
    {
        $time = is_int($time) || is_float($time) ? sprintf('%.6F', max($time, 0)) : $time;
        [$answer, $rest] = $this->begin($verb, $name, $time ?? '');
        if ($answer === 'timeout') {
            throw $this->failure($rest, new Timeout("the signal \"$name\" did not come in time"));
        }
        return Json::decode($rest);
    }

    public function gather(string $name, iterable $jobs, bool $returnFailures): array
    {
        $children = array_map(Client::checked(...), array_values([...$jobs]));
        [$answer, $rest] = $this->begin('gather', $name, Json::encode($children, 'jobs'));
        if ($answer === 'done') {
            return Json::decode($rest);
        }
        [$number, $text] = explode(' ', $rest, 2);
        $outcome = Json::decode($text);
        $results = $outcome['results'] ?? throw $this->failure($number, new JobFailed($outcome['record']));
        foreach ($outcome['failures'] as $index => $record) {
            $error = $record['state'] === 'succeeded' ? new ResultOmitted($record) : new JobFailed($record);
            $results[$index] = $this->failure($number, $error);
            if (!$returnFailures) {
                throw $error;
            }
        }
        return $results;
    }

    /** So that the next attempt goes on from the steps that $error came from. */
    public function reopenCausesOf(\Throwable $error): void
    {
        $numbers = [];
        for ($cause = $error; $cause; $cause = $cause->getPrevious()) {
            $numbers[] = $this->failures[$cause] ?? null;
        }
        try {
            foreach (array_unique(array_filter($numbers)) as $number) {
                ($this->ask)('reopen', $number);
            }
        } catch (Finished) { // workerd no longer listens to this attempt
        }
    }

    /** The answer's first word, and its rest. */
    private function begin(string $verb, string $name, string $more = ''): array
    {
        if ($this->isInside) {
            throw new \LogicException("\"$name\" is inside another step, which a replay would skip; move it out");
        }
        return explode(' ', ($this->ask)($verb, Json::encode($name, 'name') . ' ' . strtr($more, "\n", ' ')), 2);
    }

    private function failure(string $number, \Throwable $error): \Throwable
    {
        $this->failures[$error] = $number;
        return $error;
    }

    private static function encoded(string $name, mixed $value): string
    {
        try {
            return Json::encode($value, 'value');
        } catch (InvalidJob $error) {
            throw new Fail("the step \"$name\" ran, but its value cannot be kept: {$error->getMessage()}");
        }
    }

    private static function described(\Throwable $error): array
    {
        return [
            'message' => get_debug_type($error) . ": {$error->getMessage()}",
            'classes' => [$error::class, ...array_values(class_parents($error))],
            'properties' => ['message' => $error->getMessage(), 'code' => $error->getCode()]
                + array_filter(get_object_vars($error), fn ($each) => $each === null || is_scalar($each)),
        ];
    }

    /** Of its own class; or of the nearest parent, if new code no longer has that. */
    private static function rebuilt(array $kept): \Throwable
    {
        foreach ($kept['classes'] ?? [] as $class) {
            try {
                $error = (new \ReflectionClass($class))->newInstanceWithoutConstructor();
                foreach ($kept['properties'] as $name => $value) {
                    if (property_exists($class, $name)) {
                        (new \ReflectionProperty($class, $name))->setValue($error, $value);
                    }
                }
                return $error;
            } catch (\Throwable) {
                continue;
            }
        }
        return new \RuntimeException($kept['message']);
    }
}

/** A process that boots the app once and then runs many jobs, for a pool with `worker`. */
final class Worker
{
    private const PROTOCOL = 1;
    private const FATAL = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR | E_RECOVERABLE_ERROR;

    private static array $onStart = [];
    private static array $onExit = [];
    private static array $aroundJob = [];

    private readonly int $pid;
    private ?int $running = null; // the job's number
    private string $lastOutput = '';

    private function __construct(private readonly Link $link, private readonly Tasks $tasks)
    {
        $this->pid = getmypid();
    }

    /** Runs in each worker before its first job, but not for `workerd check`. */
    public static function onStart(callable $hook): void
    {
        self::$onStart[] = $hook;
    }

    /** Runs when a worker is retired or the daemon stops; not after a crash or a kill. */
    public static function onExit(callable $hook): void
    {
        self::$onExit[] = $hook;
    }

    /**
     * Wraps every job: fn (Job $job, callable $run). The job's exception comes out of $run().
     * The hook may throw another in its place, but cannot turn it into a success.
     */
    public static function aroundJob(callable $hook): void
    {
        self::$aroundJob[] = $hook;
    }

    /** Runs jobs until the worker is retired. $factory makes a task's object, given its class. */
    public static function serve(?callable $factory = null): void
    {
        try {
            $link = new Link(3);
            $hello = explode(' ', $link->read() ?? '', 3);
        } catch (WorkerdException) {
            $hello = [''];
        }
        if ($hello[0] !== 'hello') {
            throw new WorkerdException("this script is a worker; name it as a pool's `worker` in the catalog");
        }
        ['tasks' => $calls, 'discover' => $namespaces, 'check' => $isCheck] = Json::decode($hello[2]);
        $tasks = new Tasks($factory ? $factory(...) : null);
        $offer = $tasks->offer($calls, $namespaces);
        foreach ($isCheck ? [] : self::$onStart as $hook) {
            $hook();
        }
        self::flushOutput();
        $link->write('ready ' . self::PROTOCOL . ' ' . Json::lossy($offer));
        (new self($link, $tasks))->work();
        foreach ($isCheck ? [] : self::$onExit as $hook) {
            $hook();
        }
    }

    private function work(): void
    {
        register_shutdown_function($this->reportExit(...));
        if (function_exists('pcntl_signal')) {
            pcntl_async_signals(true);
            pcntl_signal(SIGTERM, $this->stop(...), false);
        }
        $folder = getcwd();
        $timeLimit = ini_get('max_execution_time');
        $noteOutput = $this->noteOutput(...);
        while (($line = $this->link->read()) !== null) {
            if (!str_starts_with($line, 'job ')) {
                continue;
            }
            [, $number, $order] = explode(' ', $line, 3);
            $this->running = (int) $number;
            $this->lastOutput = '';
            ob_start($noteOutput, 1);
            try {
                [$ending, $value] = $this->attempt(Json::decode($order));
            } catch (\Throwable $error) {
                Job::$current?->failWith($error);
                [$ending, $value] = self::ending($error);
                unset($error); // its trace may hold the job's objects
            }
            self::flushOutput();
            if (getmypid() !== $this->pid) { // the task forked, and its child came back here
                exit($ending === 'error' ? 1 : 0);
            }
            $this->running = Job::$current = null;
            if (ob_get_level() || !is_resource(STDOUT) || !is_resource(STDERR)) { // the next job could not print
                $this->link->write("retire 0\n$ending $number $value");
                return;
            }
            $this->link->write("$ending $number $value");
            if (getcwd() !== $folder) {
                @chdir($folder); // a deploy may have removed it
            }
            clearstatcache();
            if ($timeLimit || ini_get('max_execution_time')) {
                set_time_limit((int) $timeLimit);
            }
        }
    }

    /** The verb and the value of the line that ends it, unless it throws. */
    private function attempt(array $order): array
    {
        $job = Job::$current = new Job(
            $order['id'],
            $order['task'],
            $order['attempt'],
            $order['args'],
            $order['due_at'] ?? null,
            $this->link,
            $this->running,
        );
        return $this->runWithin(self::$aroundJob, $job, $order['call']);
    }

    private function runWithin(array $hooks, Job $job, string $call): array
    {
        if (!$hooks) {
            return $this->run($job, $call);
        }
        $outcome = null;
        $hooks[0]($job, function () use ($hooks, $job, $call, &$outcome): void {
            try {
                $outcome = $this->runWithin(array_slice($hooks, 1), $job, $call);
            } catch (\Throwable $error) {
                throw $outcome = $error;
            }
        });
        return is_array($outcome) ? $outcome : throw $outcome ?? new Fail('an aroundJob hook did not run the job');
    }

    private function run(Job $job, string $call): array
    {
        try {
            $result = $this->tasks->run($call, $job->args);
        } catch (Finished $ending) {
            $result = $ending->result;
        } catch (Snooze $snooze) {
            return self::ending($snooze);
        }
        try {
            return ['result', $result === null ? 'null' : Json::encode($result, 'result')];
        } catch (InvalidJob $error) {
            throw new Fail("the task ran, but its result cannot be kept: {$error->getMessage()}");
        }
    }

    private static function ending(\Throwable $error): array
    {
        try {
            return $error instanceof Snooze
                ? ['snooze', Json::lossy(self::nextAttempt($error))]
                : ['error', Json::lossy(self::describe($error))];
        } catch (Fail $misfit) {
            return self::ending($misfit);
        }
    }

    private static function nextAttempt(Retry|Snooze $wish): array
    {
        try {
            Json::encode($wish->args, 'args');
        } catch (InvalidJob $error) {
            throw new Fail("the args for its next attempt cannot be used: {$error->getMessage()}");
        }
        return ['delay' => Json::time($wish->delay), 'args' => $wish->args];
    }

    private static function describe(\Throwable $error): array
    {
        if ($error instanceof UnfitArguments) {
            return ['message' => $error->getMessage(), 'rejected' => true];
        }
        $wish = match (true) {
            $error instanceof Retry => ['retry' => true] + self::nextAttempt($error),
            $error instanceof Fail => ['retry' => false],
            default => [],
        };
        $class = get_debug_type($error);
        $message = $error->getMessage();
        if ($wish && $message === '' && $error->getPrevious()) {
            return $wish + self::describe($error->getPrevious());
        }
        if (!$wish) {
            $message = $message === '' ? $class : "$class: $message";
        }
        return $wish + ['message' => $message, 'class' => $class, 'trace' => (string) $error];
    }

    /** What die() prints is all that PHP says about it. */
    private function noteOutput(string $text): string
    {
        $this->lastOutput = trim(substr($text, -500)) ?: $this->lastOutput;
        return $text;
    }

    private static function flushOutput(): void
    {
        while (ob_get_level() && @ob_end_flush());
    }

    /** After a fatal error or exit, PHP runs only this. */
    private function reportExit(): void
    {
        if ($this->running === null || getmypid() !== $this->pid) {
            return;
        }
        ini_set('memory_limit', '-1');
        $last = error_get_last();
        self::flushOutput();
        if ($last && $last['type'] & self::FATAL) {
            $message = "PHP Fatal error: {$last['message']} in {$last['file']} on line {$last['line']}";
        } else {
            $message = 'the task called exit' . ($this->lastOutput === '' ? '' : " after: $this->lastOutput");
        }
        try {
            Job::$current?->onExit?->__invoke($message);
            [$ending, $value] = ['error', Json::lossy(['message' => $message])];
        } catch (\Throwable $error) {
            [$ending, $value] = self::ending($error);
        }
        Job::$current = null;
        $this->link->write("retire 0\n$ending $this->running $value");
    }

    /** On a timeout or a cancel, the log shows where the job was. */
    private function stop(): never
    {
        if ($this->running !== null) {
            fwrite(STDERR, "The job was stopped here:\n" . (new \Exception())->getTraceAsString() . "\n");
        }
        $this->running = null;
        exit(128 + SIGTERM);
    }
}

/** @internal What the catalog's `call` may name: a class, a method or a function. */
final class Tasks
{
    /** @var array<string, \Closure> by call; each gives the callable for one job */
    private array $makers = [];

    public function __construct(private readonly ?\Closure $factory) {}

    public function offer(array $calls, array $namespaces): array
    {
        $problems = $found = [];
        foreach ($calls as $task => $call) {
            try {
                $this->makers[$call] = $this->maker($call);
            } catch (\Throwable $error) {
                $problems[$task] = self::explain($error);
            }
        }
        foreach ($namespaces as $namespace) {
            try {
                $found = [...$found, ...$this->discover(trim($namespace, '\\') . '\\')];
            } catch (\Throwable $error) {
                $problems["discover $namespace"] = self::explain($error);
            }
        }
        return ['problems' => (object) $problems, 'found' => $found];
    }

    public function run(string $call, mixed $args): mixed
    {
        $args = is_array($args) ? $args : ($args === null ? [] : [$args]);
        if (is_array($args['*args'] ?? null)) {
            $args = $args['*args'] + array_diff_key($args, ['*args' => true]);
        }
        $function = $this->makers[$call]();
        try {
            return $function(...$args);
        } catch (\Error $error) {
            throw self::aroseInPassing($error) ? new UnfitArguments($call, $error) : $error;
        }
    }

    /** PHP throws in run() itself for an unknown name, and else in the callee, citing this file. */
    private static function aroseInPassing(\Error $error): bool
    {
        $depth = count($error->getTrace()) - count(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS)) + 1;
        $isAboutTheCall = $error instanceof \ArgumentCountError || str_contains($error->getMessage(), __FILE__);
        return ($depth === 0 && $error->getFile() === __FILE__) || ($depth === 1 && $isAboutTheCall);
    }

    private function maker(string $call): \Closure
    {
        [$class, $name] = explode('::', ltrim($call, '\\'), 2) + [1 => null];
        if ($name === null && function_exists($class)) {
            return fn () => $class;
        }
        if (!class_exists($class) && !interface_exists($class)) {
            throw new WorkerdException("there is no class $class; does the worker's script load the autoloader?");
        }
        $name ??= method_exists($class, 'run') || !method_exists($class, '__invoke') ? 'run' : '__invoke';
        $method = method_exists($class, $name) ? new \ReflectionMethod($class, $name) : null;
        if (!$method?->isPublic()) {
            throw new WorkerdException("$class has no public method $name");
        }
        if ($method->isStatic()) {
            return fn () => [$class, $name];
        }
        if ($this->factory) {
            return fn () => [($this->factory)($class), $name];
        }
        $reflection = new \ReflectionClass($class);
        if (!$reflection->isInstantiable() || $reflection->getConstructor()?->getNumberOfRequiredParameters()) {
            throw new WorkerdException("`new $class()` does not work; give Worker::serve() a factory");
        }
        return fn () => [new $class(), $name];
    }

    /** A class that is abstract, or that cannot be run as it is, was written for another purpose. */
    private function discover(string $namespace): array
    {
        $isTask = fn ($class) => str_starts_with($class, $namespace) && str_ends_with($class, 'Task');
        $classes = array_filter([...get_declared_classes(), ...self::knownToComposer($namespace)], $isTask);
        $found = [];
        foreach (array_unique($classes) as $class) {
            if (class_exists($class) && !(new \ReflectionClass($class))->isAbstract()) {
                try {
                    $this->makers[$class] = $this->maker($class);
                    $found[] = $class;
                } catch (WorkerdException) {
                    continue;
                }
            }
        }
        return $found ?: throw new WorkerdException('neither Composer nor the script has a *Task class there');
    }

    private static function knownToComposer(string $namespace): \Generator
    {
        $composer = \Composer\Autoload\ClassLoader::class;
        foreach (spl_autoload_functions() as $function) {
            if (!is_array($function) || !$function[0] instanceof $composer) {
                continue;
            }
            yield from array_keys($function[0]->getClassMap());
            foreach ($function[0]->getPrefixesPsr4() as $prefix => $folders) {
                if (str_starts_with($namespace, $prefix) || str_starts_with($prefix, $namespace)) {
                    foreach (array_filter($folders, 'is_dir') as $folder) {
                        yield from self::classesIn($folder, $prefix);
                    }
                }
            }
        }
    }

    private static function classesIn(string $folder, string $prefix): \Generator
    {
        $files = new \RecursiveIteratorIterator(new \RecursiveDirectoryIterator($folder));
        foreach ($files as $file) {
            if ($file->getExtension() === 'php') {
                yield $prefix . strtr(substr($files->getSubPathname(), 0, -strlen('.php')), '/', '\\');
            }
        }
    }

    private static function explain(\Throwable $error): string
    {
        $place = "{$error->getFile()}:{$error->getLine()}";
        return $error instanceof WorkerdException
            ? $error->getMessage()
            : get_debug_type($error) . ": {$error->getMessage()} in $place";
    }
}

/** @internal Unwinds a job in a Worker. It is no \Exception, so `catch (Exception)` lets it pass. */
final class Finished extends \Error
{
    public function __construct(public readonly mixed $result)
    {
        parent::__construct('workerd is ending this turn of the job; do not catch this');
    }
}

/** @internal */
final class UnfitArguments extends WorkerdException
{
    public function __construct(string $call, \Error $cause)
    {
        $ourPlace = '/(, called)? in ' . preg_quote(__FILE__, '/') . ' on line \d+/';
        parent::__construct("args do not fit $call: " . preg_replace($ourPlace, '', $cause->getMessage()));
    }
}

/** @internal Lines to and from workerd, on an inherited descriptor. */
final class Link
{
    /** @var resource */
    private $stream;

    public function __construct(int $descriptor)
    {
        $this->stream = attempt(fn () => fopen("php://fd/$descriptor", 'r+'));
        stream_set_timeout($this->stream, -1); // the next job, or the store, may take any time
    }

    public function write(string $line): void
    {
        if (!@fwrite($this->stream, "$line\n")) {
            throw new WorkerdException('workerd has gone');
        }
    }

    public function read(): ?string
    {
        $line = @fgets($this->stream);
        return $line === false ? null : rtrim($line);
    }
}

/** @internal A way to the daemon. */
interface Route
{
    public function send(string $name, string $body): void;

    public function record(string $id): ?array;

    /** The record if the job has ended. It may wait up to $seconds for that. */
    public function ended(string $id, float $seconds): ?array;

    /** The route for a job whose id the caller chose, so that a reply may be another job's. */
    public function forReusedId(string $id, string $name, string $line): self;
}

/** @internal */
final class Spool implements Route
{
    private ?array $reused = null;

    public function __construct(private readonly string $folder) {}

    public function send(string $name, string $body): void
    {
        $incoming = "$this->folder/incoming";
        $draft = "$incoming/.$name";
        try {
            $folder = attempt(fn () => fopen($incoming, 'r'));
            $file = attempt(fn () => fopen($draft, 'x'));
            attempt(fn () => chmod($draft, 0644)); // whatever the umask: the folder decides who may read
            attempt(fn () => fwrite($file, $body) === strlen($body) && fsync($file) && fclose($file));
            attempt(fn () => rename($draft, "$incoming/$name.jsonl") && fsync($folder));
        } catch (WorkerdException $error) {
            if (isset($file) && is_file($draft)) {
                unlink($draft);
            }
            throw $this->trouble('jobs cannot be dropped in', $error);
        }
    }

    public function record(string $id): ?array
    {
        $state = $this->read("$id.state"); // first, since it is removed once the reply is there
        if ($ended = $this->ended($id, 0)) {
            return $ended;
        }
        return $state ? ['progress' => $this->read("$id.progress") ?? $state['progress']] + $state : null;
    }

    public function ended(string $id, float $seconds): ?array
    {
        if (!$this->reused) {
            return $this->read("$id.json");
        }
        [$name, $line, $stamp] = $this->reused;
        $conflict = $this->read("$id.conflict");
        if ($conflict && str_starts_with($conflict['source'], $name)) {
            return $conflict;
        }
        $fresh = $this->stamp($id) !== $stamp; // the same job sent again has its reply written afresh
        $record = $this->read("$id.json");
        if (!$record || str_starts_with($record['source'], $name)) {
            return $record;
        }
        $sent = Json::decode($line);
        $same = isset($sent['revision'])
            ? ($record['revision'] ?? null) === (string) $sent['revision']
            : self::essence($record) === self::essence($sent);
        $replaced = strcmp($record['revision'] ?? '', $name) > 0; // a later job has taken its place
        return $fresh && $record['queue'] !== null && ($same || $replaced) ? $record : null;
    }

    public function forReusedId(string $id, string $name, string $line): Route
    {
        $route = clone $this;
        $route->reused = [$name, $line, $this->stamp($id)];
        return $route;
    }

    private static function essence(array $job): array
    {
        $sorted = function (mixed $value) use (&$sorted): mixed {
            if (is_array($value)) {
                ksort($value, SORT_STRING);
                return array_map($sorted, $value);
            }
            return $value;
        };
        return [strtolower(trim($job['task'])), $sorted($job['args'] ?? [])];
    }

    private function stamp(string $id): ?array
    {
        clearstatcache();
        try {
            $status = attempt(fn () => stat("$this->folder/replies/$id.json"));
        } catch (Unreachable) {
            return null;
        }
        return [$status['ino'], $status['mtime']];
    }

    private function read(string $name): ?array
    {
        $replies = "$this->folder/replies";
        try {
            attempt(fn () => opendir($replies));
        } catch (WorkerdException $error) {
            throw $this->trouble('replies cannot be read from', $error);
        }
        try {
            return Json::decode(attempt(fn () => file_get_contents("$replies/$name")));
        } catch (WorkerdException | \JsonException) {
            return null; // not there, or cut short by a power cut and about to be written again
        }
    }

    private function trouble(string $what, WorkerdException $error): Unreachable
    {
        $cause = preg_replace('/^.*: /s', '', $error->getMessage());
        $fix = match ($cause) {
            'No such file or directory' =>
                "; give the catalog's `spool`, and start workerd once to make its folders",
            'Permission denied' =>
                "; add PHP's user to the group that the catalog names in `submitters`, then restart PHP",
            'Operation not permitted' => '; add the spool to open_basedir',
            default => '',
        };
        return new Unreachable("$what the spool $this->folder: $cause$fix", 0, $error);
    }
}

/** @internal A route on which the daemon answers. Every job has an id, so a request is safe to repeat. */
abstract class Server implements Route
{
    private const LONGEST_WAIT = 25; // under the read timeout of common proxies

    public function __construct(protected readonly string $name, private readonly float $retryFor) {}

    /** It may wait up to $seconds for the job's end. */
    abstract public function record(string $id, float $seconds = 0): ?array;

    public function ended(string $id, float $seconds): ?array
    {
        $record = $this->record($id, min($seconds, self::LONGEST_WAIT))
            ?? throw new WorkerdException("$this->name has no job $id; it may be past its retention");
        return $record['finished_at'] ? $record : null;
    }

    public function forReusedId(string $id, string $name, string $line): Route
    {
        return $this;
    }

    /** Calls $exchange again for as long as it throws Unreachable. */
    protected function persist(\Closure $exchange): mixed
    {
        for ($pause = 0.05, $giveUp = null; ; $pause = min($pause * 2, 2)) {
            try {
                return $exchange();
            } catch (Unreachable | \JsonException $error) {
                $giveUp ??= now() + $this->retryFor;
                if (now() >= $giveUp || str_contains($error->getMessage(), 'certificate')) {
                    throw new Unreachable("$this->name cannot be reached: {$error->getMessage()}");
                }
            }
            usleep((int) (min($pause, max($giveUp - now(), 0)) * random_int(500_000, 1_000_000)));
        }
    }
}

/** @internal */
final class Http extends Server
{
    private const TRY_AGAIN = [408, 429, 500, 502, 503, 504];

    public function __construct(
        private readonly string $url,
        private readonly string $token,
        float $retryFor,
        private readonly array $tls,
    ) {
        parent::__construct($url, $retryFor);
        if (!preg_match('~^https?://[^/@\s]+(/\S*)?$~iD', $url)) {
            throw new WorkerdException('the url must be http://HOST:PORT or https://HOST');
        }
        if (!preg_match('/^[!-~]+$/D', $token)) {
            throw new WorkerdException("the token must be one of those in the catalog's http.token_file");
        }
        if (!ini_get('allow_url_fopen')) {
            throw new WorkerdException('HTTP needs allow_url_fopen in php.ini; the spool does not');
        }
    }

    public function send(string $name, string $body): void
    {
        [$status, $answer] = $this->ask('POST', '/jobs', $body, 0);
        if ($status === 422 && !empty($answer['rejected'])) {
            throw new Rejected($answer['rejected'], array_values(array_filter($answer['ids'] ?? [], 'is_string')));
        }
        if ($status !== 202) {
            throw new WorkerdException("$this->url refused: " . self::describe($status, $answer));
        }
    }

    public function record(string $id, float $seconds = 0): ?array
    {
        $query = $seconds ? sprintf('?wait=%.3F', $seconds) : '';
        [$status, $answer] = $this->ask('GET', '/jobs/' . rawurlencode($id) . $query, '', $seconds);
        return match ($status) {
            200 => $answer,
            403 => throw new WorkerdException(
                "job $id goes on, but $this->url will not tell this token about it; "
                . 'add `read` to its line in http.token_file'
            ),
            404 => null,
            default => throw new WorkerdException("$this->url refused: " . self::describe($status, $answer)),
        };
    }

    private function ask(string $method, string $path, string $body, float $seconds): array
    {
        return $this->persist(function () use ($method, $path, $body, $seconds): array {
            [$status, $answer] = $this->exchange($method, $path, $body, $seconds + 30);
            if (in_array($status, self::TRY_AGAIN, true)) {
                throw new Unreachable(self::describe($status, $answer));
            }
            return [$status, $answer];
        });
    }

    private function exchange(string $method, string $path, string $body, float $timeout): array
    {
        $context = stream_context_create(['ssl' => $this->tls, 'http' => [
            'method' => $method,
            'header' => ["Authorization: Bearer $this->token", 'Content-Type: application/x-ndjson'],
            'content' => $body,
            'timeout' => $timeout,
            'ignore_errors' => true,
            'follow_location' => 0,
        ]]);
        $stream = attempt(fn () => fopen($this->url . $path, 'r', false, $context));
        $text = attempt(fn () => stream_get_contents($stream));
        $head = stream_get_meta_data($stream)['wrapper_data'];
        $status = (int) explode(' ', $head[0] ?? throw new Unreachable('it sent no answer'))[1];
        if (preg_grep('/^content-type:.*json/i', $head)) {
            return [$status, Json::decode($text)];
        }
        if (in_array($status, [200, 202, 404], true)) {
            throw new WorkerdException("$this->url is not workerd's API; check its port and path");
        }
        return [$status, []];
    }

    private static function describe(int $status, array $answer): string
    {
        return rtrim("HTTP $status: " . ($answer['detail'] ?? ''), ': ');
    }
}

/** @internal The socket that a daemon with no spool has for its tasks. */
final class Local extends Server
{
    public function __construct(private readonly string $socket)
    {
        parent::__construct("this host's daemon", 10);
    }

    public function send(string $name, string $body): void
    {
        $results = $this->ask('submit', ['body' => $body, 'source' => 'local']);
        if ($rejected = array_filter($results, 'is_array')) {
            throw new Rejected(array_values($rejected), array_values(array_filter($results, 'is_string')));
        }
    }

    public function record(string $id, float $seconds = 0): ?array
    {
        $record = Json::decode($this->ask('record', ['id' => $id]) ?? 'null');
        if (!$seconds || !$record || $record['finished_at']) {
            return $record;
        }
        $this->ask('wait', ['id' => $id, 'seconds' => $seconds]);
        return $this->record($id);
    }

    private function ask(string $op, array $args): mixed
    {
        return $this->persist(function () use ($op, $args): mixed {
            [, $value, $error] = $this->exchange(Json::encode([0, $op, $args], $op));
            if (!$error) {
                return $value;
            }
            [$kind, $message] = $error;
            throw $kind === 'StoreError' ? new Unreachable($message) : new WorkerdException($message);
        });
    }

    /** From within its folder, since a socket's path must be short. */
    private function exchange(string $question): array
    {
        $folder = getcwd();
        try {
            attempt(fn () => chdir(dirname($this->socket)));
            $stream = attempt(fn () => stream_socket_client('unix://' . basename($this->socket)));
            stream_set_timeout($stream, -1);
            attempt(fn () => fwrite($stream, pack('L', strlen($question)) . $question));
            [1 => $length] = attempt(fn () => unpack('L', stream_get_contents($stream, 4)));
            return Json::decode(attempt(fn () => stream_get_contents($stream, $length)));
        } finally {
            chdir($folder);
        }
    }
}

/** @internal */
final class Json
{
    private const FLAGS = JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION
        | JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE;

    /** $place starts the message about a value that is not JSON. */
    public static function encode(mixed $value, string $place): string
    {
        self::check($value, $place, 0);
        try {
            return json_encode($value, self::FLAGS);
        } catch (\JsonException $error) {
            throw new InvalidJob(rtrim($place, ': ') . " cannot be written as JSON: {$error->getMessage()}");
        }
    }

    /** For messages, which must get through whatever bytes they hold. */
    public static function lossy(mixed $value): string
    {
        return json_encode($value, self::FLAGS | JSON_INVALID_UTF8_SUBSTITUTE | JSON_PARTIAL_OUTPUT_ON_ERROR);
    }

    /** A date as text, and any other value as it is. */
    public static function time(mixed $value): mixed
    {
        return $value instanceof \DateTimeInterface ? $value->format('Y-m-d\TH:i:s.uP') : $value;
    }

    public static function decode(string $text): mixed
    {
        return json_decode($text, true, flags: JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING);
    }

    /** json_encode would turn any object into its public properties, and names no place. */
    private static function check(mixed $value, string $place, int $depth): void
    {
        if (is_array($value) || $value instanceof \stdClass) {
            if ($depth > 500) {
                throw new InvalidJob(substr($place, 0, 60) . '... holds itself, or is nested too deeply');
            }
            foreach ($value as $key => $inner) {
                self::check($inner, str_ends_with($place, ' ') ? "$place$key" : "{$place}['$key']", $depth + 1);
            }
            return;
        }
        $fault = match (true) {
            is_string($value) => preg_match('//u', $value) ? null : 'text that is not UTF-8',
            is_float($value) => is_finite($value) ? null : var_export($value, true),
            is_scalar($value), $value === null => null,
            $value instanceof \JsonSerializable, $value instanceof \BackedEnum => null,
            default => 'a ' . get_debug_type($value),
        };
        if ($fault) {
            throw new InvalidJob("$place is $fault, which is not JSON");
        }
    }
}

/** @internal Calls PHP's own I/O, and throws where that would warn and return false. */
function attempt(callable $call): mixed
{
    $warnings = [];
    set_error_handler(function (int $level, string $message) use (&$warnings): bool {
        $warnings[] = $message;
        return true;
    });
    try {
        $returned = $call();
    } finally {
        restore_error_handler();
    }
    return $returned !== false ? $returned : throw new Unreachable(implode('; ', $warnings) ?: 'it failed');
}

/** @internal */
function now(): float
{
    return hrtime(true) / 1e9;
}
