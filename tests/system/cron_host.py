"""A host as it is before its crontab is moved: a Laravel app, a database user and a mail server."""

import json
import re
import time

from tests.system.installed import APP, TOP

PAGE = (TOP / "docs/from-cron.md").read_text()
IMPORT, SWITCH_OVER, ADD_A_WEBHOOK = re.findall(r"(?s)```sh\n(.*?)```", PAGE)
RAN = "/srv/ran"

ARTISAN = r"""<?php
use Illuminate\Console\Scheduling\Schedule;
use Illuminate\Contracts;
use Illuminate\Foundation\{Application, Bootstrap, Console, Exceptions};
use Symfony\Component\Console\{Input\ArgvInput, Output\ConsoleOutput};

require '/usr/share/php/Illuminate/autoload.php';

class ShopKernel extends Console\Kernel {
    protected function bootstrappers() {
        return array_diff(parent::bootstrappers(), [
            Bootstrap\LoadEnvironmentVariables::class, Bootstrap\HandleExceptions::class,
        ]);
    }

    protected function schedule(Schedule $schedule) {
        $schedule->exec('sh mailing.sh')->everyMinute()->runInBackground();
    }
}

$app = new Application(__DIR__);
$app->singleton(Contracts\Debug\ExceptionHandler::class, Exceptions\Handler::class);
$app->singleton(Contracts\Console\Kernel::class, ShopKernel::class);
exit($app->make(Contracts\Console\Kernel::class)->handle(new ArgvInput, new ConsoleOutput));
"""
APP_FILES = {
    "artisan": ARTISAN,
    "mailing.sh": f"until [ -e gate ]; do sleep 0.05; done; id -un >{RAN}/mailing\n",
    "config/app.php": r"<?php return ['timezone' => 'UTC', 'providers' => ["
    r"Illuminate\Cache\CacheServiceProvider::class,"
    r"Illuminate\Filesystem\FilesystemServiceProvider::class,"
    r"Illuminate\Foundation\Providers\ConsoleSupportServiceProvider::class,"
    r"Illuminate\Queue\QueueServiceProvider::class,"
    r"Illuminate\Database\DatabaseServiceProvider::class]];",
    "config/cache.php": "<?php return ['default' => 'array',"
    "'stores' => ['array' => ['driver' => 'array']]];",
}
WEBHOOK = """
import http.server

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with open("/root/webhook", "ab") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\\n")
        self.send_response(200)
        self.end_headers()

server = http.server.HTTPServer(("127.0.0.1", 8099), Handler)
open("/root/webhook", "w").close()
server.serve_forever()
"""
READ_MAIL = """
import json, mailbox
mails = mailbox.mbox("/var/mail/ops", create=False)
print(json.dumps([[mail["Subject"], mail.get_payload(decode=True).decode()] for mail in mails]))
"""
# As if the daemon had stopped a day earlier than it did.
LOSE_A_DAY = """
import sqlite3
with sqlite3.connect("/var/lib/workerd/jobs.db") as store:
    store.execute('''UPDATE schedules
        SET standing = json_set(standing, '$.cursor.at', standing ->> '$.cursor.at' - 86400)
        WHERE name = 'id' ''')
"""


def crontab():
    later = f"15 {(time.gmtime().tm_hour + 12) % 24} * * *"  # so no tick comes during a test
    return rf"""
        SHELL=/bin/bash
        PATH=/usr/sbin:/usr/bin
        MAILTO=ops@localhost
        PGPASSWORD=s3cret
        * * * * * www-data cd {APP} && php artisan schedule:run >> /dev/null 2>&1
        {later} www-data flock -n /run/lock/feed.lock whoami > {RAN}/feed
        {later} postgres id -un | gzip > {RAN}/dump-$(date +\%Y-$PGPASSWORD).gz
        {later} root tar czf {RAN}/etc.tgz -C /etc shadow; ls -ld ${{HOME}} | awk '{{print $3}}'
        {later} root sendmail ops%Subject: weekly%%The week starts.%
        {later} root [ -x /usr/bin/certbot ] && if true; then certbot renew; fi
        {later} postgres vacuum --all || exit 75
    """


def prepare(host):
    for name, text in APP_FILES.items():
        host.write(f"{APP}/{name}", text)
    host.write("/etc/cron.d/shop", crontab())
    host.write("/root/webhook.py", WEBHOOK)
    host.run(f"""
        useradd --create-home ops
        useradd --system --create-home postgres
        install -d -m 1777 {RAN}
        install -d -o www-data {APP}/bootstrap/cache {APP}/storage
        systemd-run --unit webhook python3 /root/webhook.py
    """)


def mails(host):
    if not host.succeeds("test -e /var/mail/ops"):
        return []
    return json.loads(host.run("python3 -", input=READ_MAIL.encode()))


def webhook_titles(host):
    return [json.loads(line)["title"] for line in host.run("cat /root/webhook").splitlines()]
