// Workflows for the tests of steps. flows.php has the same.

const fs = require('node:fs');
const { setTimeout: pause } = require('node:timers/promises');
const { serve, JobFailed, StepFailed, Timeout } = require('./workerd.cjs');

function note(text) {
  fs.appendFileSync('ledger', `${text}\n`);
  return text;
}

class Declined extends Error {
  code = 51;
}

serve({
  async order(_, job) {
    const charge = await job.step('charge', async (cents) => note('charge') && { cents: [cents] }, 250);
    await job.sleep('cool off', 0.001);
    const approval = await job.waitFor('is approved', { timeout: '1h' });
    const labels = await job.gather('labels', ['a', 'b'].map((args) => ({ task: 'echo', args })));
    return [charge, approval, labels, await job.step('ship', note, 'ship')];
  },

  async pay({ caught }, job) {
    try {
      return await job.step('charge', () => {
        note('charge');
        if (!fs.existsSync('mended')) throw new Declined('no funds');
        return 'paid';
      });
    } catch (error) {
      if (error instanceof StepFailed) note(error.code);
      if (!caught) throw error;
    } finally {
      await job.step('release', note, 'release');
    }
    return job.waitFor('go');
  },

  async family({ jobs, tolerant }, job) {
    const results = await job.gather('kids', jobs, { returnFailures: tolerant });
    return results.map((each) => (each instanceof JobFailed ? each.record.state : each));
  },

  impatient: (_, job) => job.waitFor('go', { timeout: 0.001 }).catch((error) => error instanceof Timeout && 'too late'),

  async swallows(_, job) {
    await job.waitFor('go').catch(() => {});
    return job.step('ship', note, 'ship');
  },

  nested: (_, job) => job.step('outer', () => job.step('inner', Date.now)),

  many: (count, job) => Promise.all(Array.from({ length: count }, (_, n) => job.step('one', () => n))),

  sameNames(how, job) {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const slow = async () => {
      await job.step('slow', () => released);
      return job.step('pack', () => 'slow');
    };
    const quick = async () => {
      await job.step('quick', () => null);
      await job.step('pack', () => (how === 'under way' ? new Promise(() => release()) : 'quick'));
      release();
    };
    return Promise.all(how === 'quick first' ? [quick(), slow()] : [slow(), quick()]);
  },

  async loops(_, job) {
    const values = [];
    const pair = async (n) => {
      await null;
      values.push(await job.step('first', () => n), await job.step('second', () => n));
    };
    const twice = async (n) => {
      await pair(n);
      await pair(n + 1);
    };
    await twice(0);
    await job.step('second', () => null);
    for (const n of [2, 4]) await Promise.all([job.sleep('nap', 0.001), twice(n), job.step('beside', () => n)]);
    for (const n of [6, 8]) values.push(...await Promise.all([n, n + 1].map(async (m) => job.step('first', () => m))));
    await job.sleep('replay', 0.001);
    return values;
  },

  async branches(_, job) {
    const chain = async () => {
      const values = [];
      for (const number of [0, 1, 2]) values.push(await job.step('chain', () => pause(2).then(() => note(number))));
      return values;
    };
    const nap = job.sleep('nap', 0.05); // not awaited yet when the turn ends
    const values = await Promise.all([job.waitFor('go'), chain()]);
    await nap;
    return values;
  },
});
