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
