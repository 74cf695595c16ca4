// Line icons on a 24 by 24 grid.

import { svg } from "./dom.js";

const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  overview: "M3 13h4l3-8 4 14 3-6h4",
  jobs: "M9 6h11M9 12h11M9 18h11M4 6h.5M4 12h.5M4 18h.5",
  failures: "M12 4 3 20h18zM12 10v4M12 17v.2",
  tasks: "M8 8l-4 4 4 4M16 8l4 4-4 4M13.5 6l-3 12",
  queues: "M3 8l9-4 9 4-9 4zM3 12.5l9 4 9-4M3 17l9 4 9-4",
  workers: "M6 6h12v12H6zM10 10h4v4h-4zM9 3v3M15 3v3M9 18v3M15 18v3M3 9h3M3 15h3M18 9h3M18 15h3",
  schedules: `${circle(12, 12, 9)}M12 7v5l3 2`,
  rejected: "M6 3h8l5 5v13H6zM10 12l5 5M15 12l-5 5",
  search: `${circle(11, 11, 6)}M16 16l4 4`,
  retry: "M19.5 14A8 8 0 1 1 18 7l2 2M20 4v5h-5",
  cancel: "M6 6l12 12M18 6 6 18",
  pause: "M9 5v14M15 5v14",
  play: "M8 5v14l11-7z",
  theme: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  fine: `${circle(12, 12, 9)}M8 12l3 3 5-6`,
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
