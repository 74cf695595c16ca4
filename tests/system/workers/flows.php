<?php

// Workflows for the tests of steps. flows.cjs has the same.

require __DIR__ . '/Workerd.php';

use Workerd\{Job, JobFailed, Timeout, Worker};

function note(string $text): string
{
    file_put_contents('ledger', "$text\n", FILE_APPEND);
    return $text;
}

class Declined extends Exception
{
    public function __construct(public readonly int $reason)
    {
        parent::__construct('no funds');
    }
}

class App
{
    public static function order(): array
    {
        $job = Job::current();
        $charge = $job->step('charge', function (int $cents) {
            note('charge');
            return (object) ['cents' => [$cents]];
        }, 250);
        $job->sleep('cool off', 0.001);
        $approval = $job->waitFor('is approved', '1h');
        $labels = $job->gather('labels', [['task' => 'echo', 'args' => 'a'], ['task' => 'echo', 'args' => 'b']]);
        return [$charge, $approval, $labels, $job->step('ship', note(...), 'ship')];
    }

    public static function pay(bool $caught): mixed
    {
        $job = Job::current();
        try {
            return $job->step('charge', fn () => note('charge') && file_exists('mended') ? 'paid' : throw new Declined(51));
        } catch (Declined $error) {
            note("$error->reason");
            if (!$caught) {
                throw $error;
            }
        } finally {
            $job->step('release', note(...), 'release');
        }
        return $job->waitFor('go');
    }

    public static function family(array $jobs, bool $tolerant): array
    {
        $results = Job::current()->gather('kids', $jobs, returnFailures: $tolerant);
        return array_map(fn ($each) => $each instanceof JobFailed ? $each->record['state'] : $each, $results);
    }

    public static function impatient(): mixed
    {
        try {
            return Job::current()->waitFor('go', 0.001);
        } catch (Timeout) {
            return 'too late';
        }
    }

    public static function swallows(): mixed
    {
        try {
            Job::current()->waitFor('go');
        } catch (Throwable) {
        }
        return Job::current()->step('ship', note(...), 'ship');
    }

    public static function nested(): void
    {
        Job::current()->step('outer', fn () => Job::current()->step('inner', time(...)));
    }
}

Worker::serve();
