<?php

// A warm PHP worker that writes the same ledger as witness.py.

require __DIR__ . '/Workerd.php';

function note(string $event, string $name): void
{
    $line = sprintf("%s %s %d %.9F\n", $event, $name, posix_getsid(0), hrtime(true) / 1e9);
    file_put_contents('ledger', $line, FILE_APPEND);
}

function work(string $name, float $seconds): void
{
    $lock = fopen("$name.lock", 'c');
    if (!flock($lock, LOCK_EX | LOCK_NB)) {
        note('overlap', $name);
    }
    note('start', $name);
    usleep((int) ($seconds * 1e6));
    note('end', $name);
    unlink("$name.lock");
}

Workerd\Worker::serve();
