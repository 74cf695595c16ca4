<?php
// A long job in units. It reports progress, and resumes after a stop, a crash or a spent slice.
$workerd = fopen('php://fd/' . getenv('WORKERD_FD'), 'r+');

function ask(string $request): string
{
    global $workerd;
    fwrite($workerd, "$request\n");
    return trim(fgets($workerd));
}

$pages = json_decode(stream_get_contents(STDIN), true)['pages'];
$saved = json_decode(ask('saved'), true);

for ($page = $saved['next'] ?? 1; $page <= $pages; $page++) {
    file_put_contents('index.txt', "page $page\n", FILE_APPEND); // one unit of work

    fwrite($workerd, "progress $page $pages\n");
    if (ask('checkpoint ' . json_encode(['next' => $page + 1])) !== 'continue') {
        exit(0);
    }
}
echo json_encode(['indexed' => $pages]);
