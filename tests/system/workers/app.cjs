// The tasks of the conformance suite. app.py and app.php have the same.

const { execSync } = require('node:child_process');
const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { Client, Fail, Retry, Snooze, TurnOver, currentJob, serve } = require('./workerd.cjs');

const RELEASE = 'first';
const kept = [];

function note(file, text) {
  fs.appendFileSync(file, `${text}\n`);
}

class Broke extends Error {}

const tasks = {
  echo: ({ value, fixed }) => (fixed === undefined ? value : [value, fixed]),

  async about() {
    const job = currentJob();
    const known = { id: job.id, task: job.task, attempt: job.attempt, due_at: job.dueAt };
    return { ...known, meta: await job.meta(), results: await job.results() };
  },

  process: () => ({ pid: process.pid, release: RELEASE }),

  say({ text }) {
    console.log(`out ${text}`);
    console.error(`err ${text}`);
  },

  boom({ message }) {
    throw new Broke(message);
  },

  again({ delay, left }) {
    if (left) throw new Retry('not yet', { delay, args: { delay, left: left - 1 } });
  },

  snooze({ delay, left }) {
    if (left) throw new Snooze(delay, { args: { delay, left: left - 1 } });
  },

  refuse() {
    throw new Fail('no use');
  },

  infinite: () => [Infinity],

  async hold({ gate, deaf }, job) {
    console.log('holding');
    note(`${gate}.pids`, process.pid);
    while (!fs.existsSync(gate)) await sleep(5, null, deaf ? {} : { signal: job.signal });
    console.log(`${job.id} is done`);
  },

  async heed(_, job) {
    while (!job.signal.aborted) await sleep(5);
    return 'half done';
  },

  stray() {
    throw new TurnOver('of another job');
  },

  crash({ times, lines = 0 }, job) {
    for (let line = 0; line < lines; line++) console.log(line);
    if (job.attempt <= times) process.kill(process.pid, 'SIGKILL');
  },

  async units({ count }, job) {
    for (let unit = (await job.saved()) ?? 0; unit < count; unit++) {
      note(job.id, unit);
      job.progress(unit + 1, count, 'à la\nsuite');
      await job.checkpoint(unit + 1);
    }
    return count;
  },

  grow() {
    kept.push(Buffer.alloc(200_000_000, 'x'));
  },

  leave() {
    execSync('sleep 600 >/dev/null 2>&1 &');
  },

  async delegate({ value }) {
    return (await Client.spool().submit('mark', [value], { reply: true })).result();
  },
};

serve(tasks, {
  onStart: () => note('hooks', `start ${process.pid}`),
  onExit: () => note('hooks', `exit ${process.pid}`),
  aroundJob: (job, run) => run().catch(() => note('hooks', `error ${job.id}`)),
});
