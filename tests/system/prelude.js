// A page's clock that stands still until a test calls `advance`.
(() => {
  const start = Date.now();
  const timers = new Map();
  let elapsed = 0;
  let lastId = 0;
  Date.now = () => start + elapsed;
  performance.now = () => elapsed;
  window.setTimeout = (run, delay = 0) => {
    timers.set(++lastId, { run, at: elapsed + delay });
    return lastId;
  };
  window.clearTimeout = (id) => timers.delete(id);
  window.advance = (milliseconds) => {
    elapsed += milliseconds;
    for (const [id, { run, at }] of [...timers]) {
      if (at <= elapsed && timers.delete(id)) run();
    }
  };
})();

// The width that the page has been told of. It hears of a new one some frames after it is set.
window.knownWidth = innerWidth;
addEventListener("resize", () => (window.knownWidth = innerWidth));
