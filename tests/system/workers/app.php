<?php

// The tasks of the conformance suite. app.py and app.cjs have the same.

require __DIR__ . '/Workerd.php';

use Workerd\{Client, Fail, Job, Retry, Snooze, Worker};

const RELEASE = 'first';

function note(string $file, string|int $text): void
{
    file_put_contents($file, "$text\n", FILE_APPEND);
}

Worker::onStart(fn () => note('hooks', 'start ' . getmypid()));
Worker::onExit(fn () => note('hooks', 'exit ' . getmypid()));
Worker::aroundJob(function (Job $job, callable $run) {
    try {
        $run();
    } catch (Exception) {
        note('hooks', "error $job->id");
    }
});

class Broke extends Exception {}

class App
{
    private static array $kept = [];

    public function echo($value, $fixed = null)
    {
        return $fixed === null ? $value : [$value, $fixed];
    }

    public function about()
    {
        $job = Job::current();
        $known = ['id' => $job->id, 'task' => $job->task, 'attempt' => $job->attempt, 'due_at' => $job->dueAt];
        return $known + ['meta' => $job->meta(), 'results' => $job->results()];
    }

    public function process()
    {
        return ['pid' => getmypid(), 'release' => RELEASE];
    }

    public function say($text)
    {
        echo "out $text\n";
        fwrite(STDERR, "err $text\n");
    }

    public function boom($message)
    {
        throw new Broke($message);
    }

    public function again($delay, $left)
    {
        if ($left) {
            throw new Retry('not yet', delay: $delay, args: ['delay' => $delay, 'left' => $left - 1]);
        }
    }

    public function snooze($delay, $left)
    {
        if ($left) {
            throw new Snooze($delay, args: ['delay' => $delay, 'left' => $left - 1]);
        }
    }

    public function refuse()
    {
        throw new Fail('no use');
    }

    public function infinite()
    {
        return [INF];
    }

    public function hold($gate)
    {
        echo "holding\n";
        note("$gate.pids", getmypid());
        while (!file_exists($gate)) {
            usleep(5000);
        }
    }

    public function crash($times)
    {
        if (Job::current()->attempt <= $times) {
            posix_kill(getmypid(), SIGKILL);
        }
    }

    public function units($count)
    {
        $job = Job::current();
        for ($unit = $job->saved() ?? 0; $unit < $count; $unit++) {
            note($job->id, $unit);
            $job->progress($unit + 1, $count, "à la\nsuite");
            $job->checkpoint($unit + 1);
        }
        return $count;
    }

    public function grow()
    {
        ini_set('memory_limit', '-1');
        self::$kept[] = str_repeat('x', 200_000_000);
    }

    public function leave()
    {
        exec('sleep 600 >/dev/null 2>&1 &');
    }

    public function delegate($value)
    {
        return Client::spool()->submit('mark', [$value], reply: true)->result();
    }
}

Worker::serve();
