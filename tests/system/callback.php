<?php
// Checks a callback's signature as docs/callbacks.md describes it, without Workerd.php.

$key = base64_decode(substr(getenv('WORKERD_SECRET'), strlen('whsec_')));
$id = $_SERVER['HTTP_WEBHOOK_ID'] ?? '';
$time = $_SERVER['HTTP_WEBHOOK_TIMESTAMP'] ?? '';
$body = file_get_contents('php://input');
$expected = 'v1,' . base64_encode(hash_hmac('sha256', "$id.$time.$body", $key, true));

$signatures = explode(' ', $_SERVER['HTTP_WEBHOOK_SIGNATURE'] ?? '');
$signed = array_filter($signatures, fn ($one) => hash_equals($expected, $one));
if (!$key || !$signed || abs(time() - (int) $time) > 300) {
    http_response_code(401);
    exit;
}

$job = $_POST ?: json_decode($body, true);
error_log('job ended: ' . json_encode($job, JSON_INVALID_UTF8_SUBSTITUTE));
