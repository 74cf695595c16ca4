"""A small app on Debian's Laravel, which comes without an app's skeleton."""

import json
import os
import re
import subprocess

from tests.manual import DOCS
from tests.system.languages import PHP_FILE

PAGE = (DOCS / "laravel.md").read_text()
PROVIDERS = (
    "Bus\\Bus Cache\\Cache Database\\Database Filesystem\\Filesystem Queue\\Queue Redis\\Redis"
)
CONSOLE = "Illuminate\\Foundation\\Providers\\ConsoleSupportServiceProvider::class"
FILES = {
    "bootstrap/app.php": r"""<?php
        use Illuminate\{Contracts, Foundation};
        $app = new Foundation\Application(dirname(__DIR__));
        $app->singleton(Contracts\Console\Kernel::class, Foundation\Console\Kernel::class);
        $app->singleton(
            Contracts\Debug\ExceptionHandler::class, Foundation\Exceptions\Handler::class
        );
        return $app;""",
    "artisan": r"""<?php
        require __DIR__ . '/vendor/autoload.php';
        $app = require __DIR__ . '/bootstrap/app.php';
        $kernel = $app->make(Illuminate\Contracts\Console\Kernel::class);
        exit($kernel->handle(new Symfony\Component\Console\Input\ArgvInput()));""",
    "config/cache.php": """<?php
        return ['default' => 'array', 'stores' => ['array' => ['driver' => 'array']]];""",
    "config/logging.php": """<?php
        $file = ['driver' => 'single', 'path' => base_path('laravel.log')];
        return ['default' => 'file', 'channels' => ['file' => $file]];""",
    "config/database.php": "<?php return ['redis' => ['default' => ['url' => env('REDIS_URL')]]];",
    "config/queue.php": """<?php
        return [
            'default' => env('QUEUE_CONNECTION'),
            'connections' => [
                'redis' => ['driver' => 'redis', 'queue' => 'default', 'retry_after' => 90],
            ],
            'failed' => ['driver' => 'null'],
        ];""",
    "bootstrap/cache/.keep": "",
    ".env": "",
}
BOOT = r"""
    require 'vendor/autoload.php';
    (require 'bootstrap/app.php')->make(Illuminate\Contracts\Console\Kernel::class)->bootstrap();
"""


def create(folder):
    """With the two edits that the manual asks for, and the files that they name."""
    [autoload] = re.findall(r'(?s)```json\n.*?"files": (\[.*?\])', PAGE)
    [provider] = re.findall(r"`(Workerd\\Laravel\\\w+::class)`", PAGE)
    own = [f"Illuminate\\{name}ServiceProvider::class" for name in PROVIDERS.split()]
    providers = ", ".join([*own, CONSOLE, provider])
    files = ["/usr/share/php/Illuminate/autoload.php", *json.loads(autoload)]
    texts = FILES | {
        "config/app.php": f"<?php return ['providers' => [{providers}]];",
        "composer.json": json.dumps({"autoload": {"psr-4": {"App\\": "app/"}, "files": files}}),
        "Workerd.php": PHP_FILE.read_text(),
        "WorkerdLaravel.php": PHP_FILE.with_name("Laravel.php").read_text(),
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    dump_autoload(folder)


def dump_autoload(folder):
    env = {**os.environ, "COMPOSER_HOME": f"{folder}/.composer", "COMPOSER_DISABLE_NETWORK": "1"}
    command = ["composer", "dump-autoload", "--no-interaction", "--quiet"]
    subprocess.run(command, cwd=folder, env=env, check=True)


def run(folder, code, **env):
    """What `code` prints, in the booted app."""
    command, env = ["php", "-r", BOOT + code], {**os.environ, **env}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
