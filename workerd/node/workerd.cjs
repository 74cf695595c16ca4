/**
 * workerd for Node, in one file with no dependencies. Both `require` and `import` load it.
 *
 * Client submits jobs, and Handle follows one. serve() runs jobs in a long-lived process,
 * and Job is one that is running.
 */

'use strict';

const { AsyncLocalStorage } = require('node:async_hooks');
const crypto = require('node:crypto');
const { writeSync } = require('node:fs');
const fs = require('node:fs/promises');
const net = require('node:net');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const util = require('node:util');

class WorkerdError extends Error {
  get name() {
    return this.constructor.name;
  }
}

/** A job cannot be written down. Nothing was submitted. */
class InvalidJob extends WorkerdError {}

/** The spool or the server does not take jobs, or does not tell about them. */
class Unreachable extends WorkerdError {}

class Timeout extends WorkerdError {}

/** The daemon refused the jobs in `rejected`. Those in `accepted` run. */
class Rejected extends WorkerdError {
  constructor(rejected, accepted) {
    super(`job ${rejected[0].line} was rejected: ${rejected[0].reason}`);
    this.rejected = rejected;
    this.accepted = accepted;
  }
}

/** A job failed, was cancelled or expired. */
class JobFailed extends WorkerdError {
  constructor(record) {
    super(`job ${record.id} ${record.state}${record.error ? `: ${record.error.message}` : ''}`);
    this.record = record;
  }
}

/** A job succeeded, but its result was not kept. */
class ResultOmitted extends WorkerdError {
  constructor(record) {
    super(`job ${record.id} succeeded, but has no result: ${record.result_omitted}`);
    this.record = record;
  }
}

/** A task throws this to be tried again, after `delay` or else its back-off, and with `args` if given. */
class Retry extends Error {
  constructor(message, { delay, args, ...options } = {}) {
    super(message || 'the task asked to be tried again', options);
    this.delay = delay;
    this.args = args;
  }
}

/** A task throws this to fail its job now, whatever retries it has left. */
class Fail extends Error {}

/** A step's function threw. `code` and `className` are its error's, which is the `cause` in the first run. */
class StepFailed extends WorkerdError {
  constructor({ message, class: className, code }, options) {
    super(message, options);
    this.className = className;
    this.code = code;
  }
}

/** Unwinds a task whose turn is over. A task that catches it must throw it again. */
class TurnOver extends Error {}

/** As Retry, but it is no error, and spends no retry. */
class Snooze extends TurnOver {
  constructor(delay, { args } = {}) {
    super('the task asked to go on later');
    this.delay = delay;
    this.args = args;
  }
}

// The client

const FIELDS = [
  'task', 'args', 'id', 'reply', 'queue', 'priority', 'delay', 'run_at',
  'expires_in', 'expires_at', 'unique', 'replace', 'revision', 'lock', 'tenant',
  'after', 'callback', 'meta',
];

class Client {
  static #onSubmit = [];
  #route;

  constructor(route) {
    this.#route = route;
  }

  /** In a task, leave `folder` out. That works on a host with no spool too. */
  static spool(folder) {
    const { WORKERD_SPOOL, WORKERD_SOCKET } = process.env;
    if (folder || WORKERD_SPOOL) return new Client(new Spool(path.resolve(folder || WORKERD_SPOOL)));
    if (WORKERD_SOCKET) return new Client(new Local(WORKERD_SOCKET));
    throw new Unreachable('name the spool, or set WORKERD_SPOOL');
  }

  /** `tls` holds options of https.request, such as `ca`. */
  static http(url, token, { retryFor = 10, tls = {} } = {}) {
    return new Client(new Http(url.replace(/\/+$/, ''), String(token ?? '').trim(), retryFor, tls));
  }

  /** Runs on every submit, and returns entries for the jobs' `meta`, such as a trace context. */
  static onSubmit(hook) {
    Client.#onSubmit.push(hook);
  }

  async submit(task, args = null, fields = {}) {
    const [handle] = await this.submitMany([{ ...fields, task, args }]);
    return handle;
  }

  /** Submits objects of job fields in one write. They are safely stored when this resolves. */
  async submitMany(jobs) {
    const name = batchName();
    const meta = Object.assign({}, ...Client.#onSubmit.map((hook) => hook()));
    const handles = [];
    let body = '';
    for (const given of jobs) {
      const job = checkedJob(given);
      if (job.replace) job.revision ??= name; // so that a request which is repeated replaces nothing again
      const isChosen = job.id != null;
      job.id = isChosen ? checkedId(job.id) : name + handles.length.toString(16).padStart(5, '0');
      if (Object.keys(meta).length) job.meta = { ...meta, ...job.meta };
      const line = encode(job, job.task);
      body += `${line}\n`;
      const route = isChosen && job.reply ? await this.#route.forReusedId(job.id, name, line) : this.#route;
      handles.push(new Handle(this, route, job.id, !job.reply && route instanceof Spool));
    }
    if (handles.length) await this.#route.send(name, body);
    return handles;
  }

  /** The handle of an earlier job. In the spool, only one with `reply: true` can be seen. */
  handle(id) {
    checkedId(String(id).replaceAll('@', '.')); // the ids of children have an @
    return new Handle(this, this.#route, String(id));
  }

  /** Makes or changes a schedule: putSchedule('digest-17', {task: 'digest', cron: '0 9 * * *'}). */
  putSchedule(name, keys) {
    return this.verb('put_schedule', { ...keys, name });
  }

  deleteSchedule(name) {
    return this.verb('delete_schedule', { name });
  }

  /** The result() of its handle throws if the daemon has refused it. */
  verb(verb, args) {
    return this.submit(`workerd.${verb}`, args, { reply: this.#route instanceof Spool });
  }
}

/** Names sort by time, as the daemon takes files in that order. */
function batchName() {
  batchName.last = Math.max(Date.now() * 1000, (batchName.last ?? 0) + 1);
  return batchName.last.toString(16).padStart(13, '0') + crypto.randomBytes(4).toString('hex');
}

function checkedJob(job) {
  if (typeof job?.task !== 'string' || !job.task) {
    throw new InvalidJob("a job must be an object that names its task: {task: 'NAME'}");
  }
  const unknown = Object.keys(job).find((name) => !FIELDS.includes(name));
  if (unknown) {
    throw new InvalidJob(`${job.task}: unknown field "${unknown}"; use one of: ${FIELDS.join(', ')}`);
  }
  if (job.after == null) return { ...job };
  return { ...job, after: [job.after].flat().map((each) => (each instanceof Handle ? each.id : each)) };
}

function checkedId(id) {
  if (!(typeof id === 'string' || Number.isSafeInteger(id)) || !/^[\w.:-]{1,200}$/.test(id)) {
    throw new InvalidJob('an id is 1 to 200 letters, digits and . _ : -, or an integer');
  }
  return String(id);
}

class Handle {
  #client;
  #route;
  #isSilent;
  #retry = null; // until that is done, the old end still shows

  constructor(client, route, id, isSilent = false) {
    this.#client = client;
    this.#route = route;
    this.#isSilent = isSilent;
    this.id = id;
  }

  /** Sends a value that the job waits for. Sending it again under its `id` changes nothing. */
  signal(name, value = null, { id = null } = {}) {
    return this.#client.verb('signal', { job: this.id, name, value, id });
  }

  cancel() {
    return this.#client.verb('cancel', { job: this.id });
  }

  /** Runs a failed, cancelled or expired job again. result() then waits for its new end. */
  async retry() {
    this.#retry = await this.#client.verb('retry', { job: this.id });
    return this.#retry;
  }

  /** The record as it is now, with state and progress; null if none is known yet. */
  async record() {
    return this.#followed().record(this.id);
  }

  /** The record, once the job has ended in any state. `timeout` is in seconds. */
  async wait(timeout = 30) {
    const deadline = now() + timeout;
    await this.#retry?.wait(timeout);
    this.#retry = null;
    for (let pause = 1; ; pause = Math.min(pause * 1.2, 20)) {
      const record = await this.#followed().ended(this.id, Math.max(deadline - now(), 0));
      if (record) return record;
      if (now() >= deadline) throw new Timeout(`job ${this.id} has not ended after ${timeout}s`);
      await sleep(pause);
    }
  }

  /** What the task returned. Throws JobFailed, ResultOmitted or Timeout. */
  async result(timeout = 30) {
    const record = await this.wait(timeout);
    if (record.state !== 'succeeded') throw new JobFailed(record);
    if (record.result_omitted) throw new ResultOmitted(record);
    return record.result;
  }

  #followed() {
    if (this.#isSilent) {
      throw new WorkerdError(
        `job ${this.id} asked for no reply, so the spool will never tell how it ends; submit it with reply: true`,
      );
    }
    return this.#route;
  }
}

// The worker

const PROTOCOL = 1;
const DESCRIPTOR = 3;
const PULSE_MS = 500;
const current = new AsyncLocalStorage();

/** Waits for room, since a stream's buffer would be lost if the job then crashed or hung. */
function writeLine(line) {
  for (let unsent = Buffer.from(`${line}\n`); unsent.length; ) {
    try {
      unsent = unsent.subarray(writeSync(DESCRIPTOR, unsent));
    } catch (error) {
      if (error.code !== 'EAGAIN') throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 0.2); // sleeps so many ms
    }
  }
}

/** The job that the calling code runs for. */
function currentJob() {
  const job = current.getStore()?.job;
  if (!job) throw new WorkerdError('currentJob() works only inside a running task');
  return job;
}

/** What a task sees of its job. */
class Job {
  #attempt;

  constructor(attempt, order) {
    this.#attempt = attempt;
    this.id = order.id;
    this.task = order.task;
    this.attempt = order.attempt;
    this.args = order.args;
    this.dueAt = order.due_at ?? null;
  }

  /** Aborts on a timeout or a cancel, if the task has `concurrency`. Else the process is ended. */
  get signal() {
    return this.#attempt.controller.signal;
  }

  /** Cheap enough to call for every item. */
  progress(done, total = null, message = '') {
    if (!Number.isFinite(done) || !Number.isFinite(total ?? 0)) {
      throw new TypeError('progress takes numbers: done, and perhaps the total');
    }
    this.#attempt.tell('progress', `${done} ${total} ${String(message).replace(/\s+/g, ' ')}`);
  }

  /** Stores `value` as saved(). Throws TurnOver if the turn is over; the job then runs again. */
  async checkpoint(value) {
    await this.#attempt.ask('checkpoint', encode(value, 'checkpoint'));
  }

  /** The value of the last checkpoint, or null. */
  async saved() {
    return decode(await this.#attempt.ask('saved'));
  }

  /** The results of the jobs named in `after`, by id. */
  async results() {
    return decode(await this.#attempt.ask('results'));
  }

  async meta() {
    return decode(await this.#attempt.ask('meta'));
  }

  /** Calls `run` and stores its value. In later attempts, gives that value instead. Throws StepFailed. */
  step(name, run, ...args) {
    return this.#attempt.steps.run(name, () => run(...args));
  }

  /** Goes on once this much time has passed since the job first came here: seconds, or text such as '3d'. */
  sleep(name, duration) {
    return this.#attempt.steps.wait('sleep', name, duration);
  }

  /** The value of the next signal with this name. Throws Timeout. */
  waitFor(name, { timeout } = {}) {
    return this.#attempt.steps.wait('wait_for', name, timeout);
  }

  /** Runs child jobs, and gives their results in order. Throws JobFailed unless told not to. */
  gather(name, jobs, { returnFailures = false } = {}) {
    return this.#attempt.steps.gather(name, jobs, returnFailures);
  }
}

/** Branches that run side by side reach their steps in any order, so they cannot share a name. */
class StepNames {
  static #latest = new AsyncLocalStorage(); // the use that the calling branch made last
  #lastUses = new Map(); // by verb and name
  #clock = 0;

  begin(verb, name) {
    const latest = StepNames.#latest.getStore();
    const previous = latest?.owner === this ? latest : null;
    const other = this.#lastUses.get(`${verb} ${name}`);
    if (other && StepNames.#isBeside(other, previous)) {
      throw new Fail(
        `"${name}" is used by branches that run side by side, so a replay ` +
          "could give one the other's value; give each its own name",
      );
    }
    const use = { owner: this, previous, began: this.#clock++, ended: Infinity };
    this.#lastUses.set(`${verb} ${name}`, use);
    StepNames.#latest.enterWith(use);
    return use;
  }

  end(use) {
    use.ended = this.#clock++;
  }

  /** Whether `other` is another branch's, and is under way or ran together with this one's `previous`. */
  static #isBeside(other, previous) {
    if (other.ended !== Infinity) {
      const overlapped = previous && previous.began < other.ended && other.began < previous.ended;
      // A caller does not see the uses of a function that it awaited, so in a loop they share `previous`.
      if (!overlapped || other.previous === previous) return false;
    }
    let own = previous;
    while (own && own.began > other.began) own = own.previous;
    return own !== other;
  }
}

/** A job's steps. workerd keeps them, and says which are to run. */
class Steps {
  static #inside = new AsyncLocalStorage();
  #attempt;
  #names = new StepNames();
  #underWay = new Set(); // promises that never reject
  #failures = new Map(); // the number of the step that each error came from

  constructor(attempt) {
    this.#attempt = attempt;
  }

  run(name, call) {
    return this.#ask('step', name, '', async (answer, number, text) => {
      if (answer === 'failed') throw this.#failure(number, new StepFailed(decode(text)));
      let value;
      try {
        value = Steps.#encoded(name, await Steps.#inside.run(this, call));
      } catch (cause) {
        if ([Retry, Snooze, Fail, TurnOver].some((kind) => cause instanceof kind)) throw cause;
        const code = ['string', 'number'].includes(typeof cause?.code) ? cause.code : null;
        const { message, class: className } = describe(cause);
        const kept = { message: Buffer.from(message.slice(0, 2000)).toString(), class: className, code };
        await this.#attempt.ask('failed', `${number} ${JSON.stringify(kept)}`);
        throw this.#failure(number, new StepFailed(kept, { cause }));
      }
      await this.#attempt.ask('done', `${number} ${value}`);
      return decode(value); // as a replay will see it
    });
  }

  wait(verb, name, time) {
    const text = typeof time === 'number' ? Math.max(time, 0).toFixed(6) : String(time ?? '').replace(/\s/g, ' ');
    return this.#ask(verb, name, text, (_, number) => {
      throw this.#failure(number, new Timeout(`the signal "${name}" did not come in time`));
    });
  }

  gather(name, jobs, returnFailures) {
    return this.#ask('gather', name, encode(Array.from(jobs, checkedJob), 'jobs'), (_, number, text) => {
      const { record, results, failures } = decode(text);
      if (record) throw this.#failure(number, new JobFailed(record));
      for (const [index, child] of Object.entries(failures)) {
        const error = child.state === 'succeeded' ? new ResultOmitted(child) : new JobFailed(child);
        results[index] = this.#failure(number, error);
        if (!returnFailures) throw error;
      }
      return results;
    });
  }

  /** So that the next attempt goes on from the steps that `error` came from. */
  reopenCausesOf(error) {
    const causes = new Set([error]);
    for (const each of causes) {
      if (each instanceof Error) causes.add(each.cause);
      if (each instanceof AggregateError) each.errors.forEach((member) => causes.add(member));
    }
    const numbers = new Set(Array.from(causes, (each) => this.#failures.get(each)).filter(Boolean));
    for (const number of numbers) this.#attempt.tell('reopen', number);
  }

  /** The stored value; or else what `otherwise` makes of the answer's word, number and JSON. */
  #ask(verb, name, more, otherwise) {
    if (Steps.#inside.getStore() === this) {
      throw new WorkerdError(`"${name}" is inside another step, which a replay would skip; move it out`);
    }
    const use = this.#names.begin(verb, name);
    const exchange = this.#exchange(verb, `${JSON.stringify(String(name))} ${more}`, otherwise)
      .finally(() => this.#names.end(use));
    const settled = exchange.catch(() => {}).then(() => this.#underWay.delete(settled));
    this.#underWay.add(settled);
    const value = exchange.then((outcome) => (outcome ? outcome.value : this.#endTurn()));
    value.catch(() => {}); // the turn may end before the task has come to await it
    return value;
  }

  /** Null if the job must wait. */
  async #exchange(verb, request, otherwise) {
    const answer = await this.#attempt.ask(verb, request);
    if (answer === 'wait') return null;
    if (answer.startsWith('done ')) return { value: decode(answer.slice('done '.length)) };
    const [, word, number, text] = /^(\S+) (\d+) ?(.*)/s.exec(answer);
    return { value: await otherwise(word, number, text) };
  }

  /** Throws TurnOver, once the job's other branches have got as far as they can. */
  async #endTurn() {
    do {
      await Promise.all(this.#underWay);
      await new Promise(setImmediate);
    } while (this.#underWay.size);
    return this.#attempt.ask('suspend');
  }

  #failure(number, error) {
    this.#failures.set(error, number);
    return error;
  }

  static #encoded(name, value) {
    try {
      return encode(value, 'value');
    } catch (error) {
      throw new Fail(`the step "${name}" ran, but its value cannot be kept: ${error.message}`);
    }
  }
}

/** A running job's side of the protocol. */
class Attempt {
  #number;
  #controller;
  #steps;
  #asked = []; // the requests that wait for their answers, in order
  hasEnded = false;
  isTurnOver = false;

  constructor(number, order) {
    this.#number = number;
    this.job = new Job(this, order);
  }

  get controller() {
    return (this.#controller ??= new AbortController());
  }

  get steps() {
    return (this.#steps ??= new Steps(this));
  }

  /** What a timer says after its job's end is dropped. */
  tell(verb, value = '') {
    if (!this.hasEnded) writeLine(`${verb} ${this.#number} ${value}`);
  }

  ask(verb, value) {
    if (this.hasEnded) throw new WorkerdError(`job ${this.job.id} has ended`);
    this.throwIfCancelled();
    this.tell(verb, value);
    return new Promise((resolve, reject) => this.#asked.push({ resolve, reject }));
  }

  answer(text) {
    const request = this.#asked.shift();
    this.isTurnOver ||= text === 'stop';
    if (text === 'stop') request?.reject(new TurnOver('workerd is ending this turn of the job'));
    else request?.resolve(text);
  }

  cancel() {
    this.controller.abort();
    for (const request of this.#asked.splice(0)) request.reject(this.controller.signal.reason);
  }

  throwIfCancelled() {
    this.#controller?.signal.throwIfAborted();
  }

  end(verb, value) {
    this.tell(verb, value);
    this.hasEnded = true;
  }
}

class Worker {
  #tasks;
  #hooks;
  #socket;
  #running = new Map(); // by number
  #pulse = null;
  #isCheck = false;

  constructor(tasks, hooks) {
    this.#tasks = tasks;
    this.#hooks = hooks;
    try {
      this.#socket = new net.Socket({ fd: DESCRIPTOR, readable: true, writable: true, allowHalfOpen: true });
    } catch {
      throw new WorkerdError("this script is a worker; name it as a pool's `worker` in the catalog");
    }
  }

  listen() {
    let unfinished = '';
    this.#socket.setEncoding('utf8');
    this.#socket.on('data', (text) => {
      const lines = text.split('\n');
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) this.#hear(line);
    });
    this.#socket.on('end', () => this.#exit());
  }

  #hear(line) {
    const [head, verb, number] = /^(\S+) (\d+) ?/.exec(line);
    const value = line.slice(head.length);
    if (verb === 'job') this.#begin(number, decode(value));
    else if (verb === 'answer') this.#running.get(number)?.answer(value);
    else if (verb === 'cancel') this.#running.get(number)?.cancel();
    else if (verb === 'hello') this.#start(decode(value));
  }

  async #start({ tasks, check }) {
    const names = Object.keys(this.#tasks).filter((name) => typeof this.#tasks[name] === 'function');
    const problems = {};
    for (const [task, call] of Object.entries(tasks)) {
      if (!names.includes(call)) {
        problems[task] = `serve() was given no function "${call}"; it has: ${names.join(', ')}`;
      }
    }
    this.#isCheck = check;
    if (!check) await this.#hooks.onStart?.();
    writeLine(`ready ${PROTOCOL} ${JSON.stringify({ problems, concurrent: true })}`);
  }

  async #exit() {
    if (!this.#isCheck) await this.#hooks.onExit?.();
    process.exit(0); // the app's connections would keep it alive
  }

  async #begin(number, order) {
    const attempt = new Attempt(number, order);
    this.#running.set(number, attempt);
    this.#pulse ??= setInterval(() => this.#showLife(), PULSE_MS);
    try {
      attempt.end(...await current.run(attempt, () => this.#runInHook(attempt, order.call)));
    } catch (error) {
      attempt.steps.reopenCausesOf(error);
      attempt.end('error', JSON.stringify(describe(error)));
    }
    this.#running.delete(number);
  }

  /** So that workerd can tell a job that will not end from one that blocks the loop. */
  #showLife() {
    if (this.#running.size) {
      writeLine('alive 0');
    } else {
      clearInterval(this.#pulse);
      this.#pulse = null;
    }
  }

  async #runInHook(attempt, call) {
    if (!this.#hooks.aroundJob) return this.#run(attempt, call);
    let outcome;
    await this.#hooks.aroundJob(attempt.job, () => {
      outcome = this.#run(attempt, call);
      outcome.catch(() => {}); // it is thrown below, whatever the hook does
      return outcome;
    });
    if (!outcome) throw new Fail('the aroundJob hook did not run the job');
    return outcome;
  }

  /** The verb and the value of the line that ends it, unless it throws. */
  async #run(attempt, call) {
    let result;
    try {
      result = await this.#tasks[call](attempt.job.args, attempt.job);
    } catch (error) {
      if (error instanceof Snooze) return ['snooze', JSON.stringify(nextAttempt(error))];
      if (!(error instanceof TurnOver && attempt.isTurnOver)) throw error; // a shared promise may bring another job's
    }
    attempt.throwIfCancelled(); // a task that heeds its signal returns with its work half done
    try {
      return ['result', encode(result, 'result')];
    } catch (error) {
      throw new Fail(`the task ran, but its result cannot be kept: ${error.message}`);
    }
  }
}

/**
 * Runs jobs until the worker is retired, and then exits. `tasks` has a function `(args, job)` for
 * each `call` of the catalog. The hooks are onStart(), onExit() and aroundJob(job, run).
 */
function serve(tasks, hooks = {}) {
  new Worker(tasks, hooks).listen();
  for (const stream of [process.stdout, process.stderr]) giveOutputToJobs(stream);
}

/** Jobs share the process, so each one's output goes by its number. */
function giveOutputToJobs(stream) {
  const write = stream.write.bind(stream);
  stream.write = (chunk, ...rest) => {
    const attempt = current.getStore();
    if (!attempt || attempt.hasEnded) return write(chunk, ...rest);
    attempt.tell('output', JSON.stringify(Buffer.from(chunk).toString()));
    if (typeof rest.at(-1) === 'function') process.nextTick(rest.at(-1));
    return true;
  };
}

function nextAttempt({ delay, args }) {
  try {
    return decode(encode({ delay, args }, 'its next attempt'));
  } catch (error) {
    throw new Fail(error.message);
  }
}

/** Anything can be thrown, and any look at it may throw in turn. */
function describe(error) {
  try {
    if (!(error instanceof Error)) return { message: `the task threw ${util.inspect(error)}` };
    const name = error.constructor.name;
    const message = String(error.message);
    const where = { class: name, trace: util.inspect(error) };
    if (error instanceof Retry) return { message, retry: true, ...nextAttempt(error), ...where };
    if (error instanceof Fail) return { message, retry: false, ...where };
    return { message: message ? `${name}: ${message}` : name, ...where };
  } catch (failure) {
    return failure instanceof Fail ? describe(failure) : { message: 'the task threw something that cannot be shown' };
  }
}

// The ways to the daemon

class Spool {
  #folder;
  #reused;

  constructor(folder, reused = null) {
    this.#folder = folder;
    this.#reused = reused;
  }

  async send(name, body) {
    const incoming = `${this.#folder}/incoming`;
    const draft = `${incoming}/.${name}`;
    try {
      await withFile(incoming, 'r', async (folder) => {
        await withFile(draft, 'wx', async (file) => {
          await file.chmod(0o644); // whatever the umask: the folder decides who may read
          await file.writeFile(body);
          await file.sync();
        });
        await fs.rename(draft, `${incoming}/${name}.jsonl`);
        await folder.sync();
      });
    } catch (error) {
      await fs.unlink(draft).catch(() => {});
      throw this.#trouble('jobs cannot be dropped in', error);
    }
  }

  async record(id) {
    const state = await this.#read(`${id}.state`); // first, since it is removed once the reply is there
    const ended = await this.ended(id);
    if (ended || !state) return ended;
    return { ...state, progress: (await this.#read(`${id}.progress`)) ?? state.progress };
  }

  async ended(id) {
    if (!this.#reused) return this.#read(`${id}.json`);
    const { name, line, stamp } = this.#reused;
    const conflict = await this.#read(`${id}.conflict`);
    if (conflict?.source.startsWith(name)) return conflict;
    const isFresh = (await this.#stamp(id)) !== stamp; // the same job sent again has its reply written afresh
    const record = await this.#read(`${id}.json`);
    if (!record || record.source.startsWith(name)) return record;
    const sent = decode(line);
    const isSame = sent.replace
      ? record.revision === String(sent.revision)
      : util.isDeepStrictEqual(essence(record), essence(sent));
    const isReplaced = (record.revision ?? '') > name; // a later job has taken its place
    return isFresh && record.queue !== null && (isSame || isReplaced) ? record : null;
  }

  /** The route for a job whose id the caller chose, so that a reply may be another job's. */
  async forReusedId(id, name, line) {
    return new Spool(this.#folder, { name, line, stamp: await this.#stamp(id) });
  }

  async #stamp(id) {
    const status = await fs.stat(`${this.#folder}/replies/${id}.json`).catch(() => null);
    return status && `${status.ino} ${status.mtimeMs}`;
  }

  async #read(name) {
    const replies = `${this.#folder}/replies`;
    try {
      return decode(await fs.readFile(`${replies}/${name}`, 'utf8'));
    } catch {
      await fs.access(replies, fs.constants.X_OK).catch((error) => {
        throw this.#trouble('replies cannot be read from', error);
      });
      return null; // not there, or cut short by a power cut and about to be written again
    }
  }

  #trouble(what, cause) {
    const fix = {
      ENOENT: "; give the catalog's `spool`, and start workerd once to make its folders",
      EACCES: '; add this user to the group that the catalog names in `submitters`, then restart this process',
    };
    return new Unreachable(`${what} the spool ${this.#folder}: ${cause.code}${fix[cause.code] ?? ''}`, { cause });
  }
}

function essence({ task, args }) {
  const isEmpty = typeof args === 'object' && !Object.keys(args ?? {}).length;
  return [task.trim().toLowerCase(), isEmpty ? null : (args ?? null)];
}

async function withFile(name, flags, use) {
  const file = await fs.open(name, flags);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

/** A route on which the daemon answers. Every job has an id, so a request is safe to repeat. */
class Server {
  static LONGEST_WAIT = 25; // under the read timeout of common proxies

  constructor(name, retryFor) {
    this.name = name;
    this.retryFor = retryFor;
  }

  async ended(id, seconds) {
    const record = await this.record(id, Math.min(seconds, Server.LONGEST_WAIT));
    if (!record) throw new WorkerdError(`${this.name} has no job ${id}; it may be past its retention`);
    return record.finished_at ? record : null;
  }

  async forReusedId() {
    return this;
  }

  /** Calls `exchange` again for as long as it throws Unreachable. */
  async persist(exchange) {
    let giveUp;
    for (let pause = 0.05; ; pause = Math.min(pause * 2, 2)) {
      try {
        return await exchange();
      } catch (error) {
        if (!(error instanceof Unreachable)) throw error;
        giveUp ??= now() + this.retryFor;
        if (now() >= giveUp) throw new Unreachable(`${this.name} cannot be reached: ${error.message}`);
      }
      await sleep(Math.min(pause, Math.max(giveUp - now(), 0)) * crypto.randomInt(500, 1000));
    }
  }
}

class Http extends Server {
  static TRY_AGAIN = [408, 429, 500, 502, 503, 504];
  #options;

  constructor(url, token, retryFor, tls) {
    super(url, retryFor);
    if (!/^https?:\/\/[^/@\s]+(\/\S*)?$/.test(url)) {
      throw new WorkerdError('the url must be http://HOST:PORT or https://HOST');
    }
    if (!/^[!-~]+$/.test(token)) {
      throw new WorkerdError("the token must be one of those in the catalog's http.token_file");
    }
    this.#options = { ...tls, headers: { Authorization: `Bearer ${token}`, 'Content-Type': 'application/x-ndjson' } };
  }

  async send(name, body) {
    const { status, answer } = await this.#ask('POST', '/jobs', body);
    if (status === 422 && answer.rejected?.length) {
      throw new Rejected(answer.rejected, (answer.ids ?? []).filter(Boolean));
    }
    if (status !== 202) throw this.#refusal(status, answer);
  }

  async record(id, seconds = 0) {
    const query = seconds ? `?wait=${seconds.toFixed(3)}` : '';
    const { status, answer } = await this.#ask('GET', `/jobs/${encodeURIComponent(id)}${query}`, '', seconds);
    if (status === 200) return answer;
    if (status === 404) return null;
    if (status !== 403) throw this.#refusal(status, answer);
    throw new WorkerdError(
      `job ${id} goes on, but ${this.name} will not tell this token about it; ` +
        'add `read` to its line in http.token_file',
    );
  }

  #ask(method, target, body, seconds = 0) {
    return this.persist(async () => {
      const { status, isJson, answer } = await this.#exchange(method, target, body, seconds + 30).catch((error) => {
        throw new Unreachable(error.message || error.code);
      });
      if (Http.TRY_AGAIN.includes(status)) throw new Unreachable(describeStatus(status, answer));
      if (!isJson && [200, 202, 404].includes(status)) {
        throw new WorkerdError(`${this.name} is not workerd's API; check its port and path`);
      }
      return { status, answer };
    });
  }

  async #exchange(method, target, body, seconds) {
    const { request } = require(this.name.startsWith('https:') ? 'node:https' : 'node:http');
    const options = { ...this.#options, method, signal: AbortSignal.timeout(Math.ceil(seconds * 1000)) };
    const response = await new Promise((resolve, reject) => {
      request(this.name + target, options, resolve).on('error', reject).end(body);
    });
    const text = Buffer.concat(await response.toArray()).toString();
    const isJson = /json/.test(response.headers['content-type']);
    return { status: response.statusCode, isJson, answer: isJson ? decode(text) : {} };
  }

  #refusal(status, answer) {
    return new WorkerdError(`${this.name} refused: ${describeStatus(status, answer)}`);
  }
}

function describeStatus(status, answer) {
  return answer.detail ? `HTTP ${status}: ${answer.detail}` : `HTTP ${status}`;
}

/** The socket that a daemon with no spool has for its tasks. Each message is JSON behind its length. */
class Local extends Server {
  #socket;

  constructor(socket) {
    super("this host's daemon", 10);
    this.#socket = socket;
  }

  async send(name, body) {
    const results = await this.#ask('submit', { body, source: 'local' });
    const rejected = results.filter((each) => typeof each !== 'string');
    if (rejected.length) throw new Rejected(rejected, results.filter((each) => typeof each === 'string'));
  }

  async record(id, seconds = 0) {
    const record = decode(await this.#ask('record', { id }));
    if (!seconds || !record || record.finished_at) return record;
    await this.#ask('wait', { id, seconds });
    return this.record(id);
  }

  #ask(op, args) {
    return this.persist(async () => {
      const [, value, error] = await this.#exchange([0, op, args]).catch((failure) => {
        throw new Unreachable(failure.message);
      });
      if (!error) return value;
      const [kind, message] = error;
      throw kind === 'StoreError' ? new Unreachable(message) : new WorkerdError(message);
    });
  }

  /** By way of its folder's descriptor, since a socket's path must be short. */
  #exchange(question) {
    return withFile(path.dirname(this.#socket), 'r', async (folder) => {
      const socket = net.connect(`/proc/self/fd/${folder.fd}/${path.basename(this.#socket)}`);
      const body = Buffer.from(JSON.stringify(question));
      socket.write(Buffer.concat([Buffer.from(Uint32Array.of(body.length).buffer), body]));
      const chunks = [];
      let size = 0;
      for await (const chunk of socket) {
        chunks.push(chunk);
        size += chunk.length;
        const [length] = new Uint32Array(Uint8Array.from(Buffer.concat(chunks, 4)).buffer);
        if (size >= 4 + length) return decode(Buffer.concat(chunks).toString('utf8', 4));
      }
      throw new Error('it stopped before it answered');
    });
  }
}

/** JSON.stringify would turn NaN into null and a Map into {}, and say nothing. */
function encode(value, place) {
  if (value == null) return 'null';
  try {
    return JSON.stringify(value, refuseWhatIsLost);
  } catch (error) {
    throw new InvalidJob(`${place}: ${error.message}`);
  }
}

function refuseWhatIsLost(key, value) {
  const kind = Object.prototype.toString.call(value).slice('[object '.length, -1);
  const isKept = ['String', 'Boolean', 'Null', 'Undefined', 'Object', 'Array'].includes(kind) || Number.isFinite(value);
  if (!isKept) throw new TypeError(`${key || 'it'} is ${kind === 'Number' ? value : `a ${kind}`}, which is not JSON`);
  if (value === null && this[key] instanceof Date) throw new TypeError(`${key || 'it'} is an invalid Date`);
  return value;
}

/** As JSON.parse, but an integer whose digits a Number would change arrives as text. */
function decode(json) {
  if (!/(?<![\d.])\d{16}/.test(json)) return JSON.parse(json);
  let isInString = false;
  const exact = json.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') isInString = !isInString;
    const wouldChange = !isInString && /^-?\d{16,}$/.test(token) && String(Number(token)) !== token;
    return wouldChange ? `"${token}"` : token;
  });
  return JSON.parse(exact);
}

function now() {
  return performance.now() / 1000;
}

module.exports = {
  Client, Handle, serve, currentJob, Retry, Snooze, Fail, StepFailed, TurnOver,
  WorkerdError, InvalidJob, Unreachable, Timeout, Rejected, JobFailed, ResultOmitted,
};
