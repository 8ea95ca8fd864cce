const CIRCLE = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18Z";
const FILE = "M14 3H7a2 2 0 0 0-2 2v14a2 2 0 0 0 2 2h10a2 2 0 0 0 2-2V8Zm0 0v5h5";

const PATHS = {
  agent: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8ZM4.5 20c1-6 14-6 15 0",
  alert: `${CIRCLE}M12 7.5v5.5m0 3.4v.1`,
  attach:
    "m19.5 11.5-7.3 7.3a4.7 4.7 0 0 1-6.7-6.7l7.6-7.6a3.1 3.1 0 0 1 4.4 4.4L10 16.4a1.5 1.5 0 0 1-2.2-2.2l6.7-6.7",
  bin: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5m4-5v5",
  chart: "M4 20h16M7 16v-5m5 5V5m5 11V9",
  check: "m5 12.5 4.5 4.5L19 7.5",
  clock: `${CIRCLE}M12 7.5V12l3 2`,
  close: "M6 6l12 12M18 6 6 18",
  comment: "M5 5h14a1 1 0 0 1 1 1v10a1 1 0 0 1-1 1H9l-5 4V6a1 1 0 0 1 1-1Z",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2ZM5 15a2 2 0 0 1-1-2V6a2 2 0 0 1 2-2h7a2 2 0 0 1 2 1",
  down: "m6 9 6 6 6-6",
  download: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3",
  edit: "M4 20l1-4.5L16 4.5a2.4 2.4 0 0 1 3.5 3.5L8.5 19ZM14 6.5l3.5 3.5",
  globe: `${CIRCLE}M3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18`,
  image: "M4 5h16v14H4Zm0 11 5-5 7 8m-2-3 2-2 4 4M15.5 9v.1",
  info: `${CIRCLE}M12 11v5.5m0-9v.1`,
  left: "m14.5 6-6 6 6 6",
  memory: "m12 4 9 4.5-9 4.5-9-4.5ZM3 12.5l9 4.5 9-4.5M3 16.5l9 4.5 9-4.5",
  menu: "M4 7h16M4 12h16M4 17h10",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5Z",
  note: `${FILE}M9 13h6m-6 4h4`,
  plus: "M12 5v14M5 12h14",
  redo: "M20 4v5h-5m5 0-3-3a8 8 0 1 0 2.6 8.5",
  right: "m9.5 6 6 6-6 6",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14Zm5 12 4.5 4.5",
  send: "M12 19V5m-6 6 6-6 6 6",
  share:
    "M10 14a4 4 0 0 0 5.7 0l3.1-3.1a4 4 0 0 0-5.7-5.7L12 6.3M14 10a4 4 0 0 0-5.7 0l-3.1 3.1a4 4 0 0 0 5.7 5.7l1.1-1.1",
  shield: "M12 3 5 6v5.5c0 4.5 3 8 7 9.5 4-1.5 7-5 7-9.5V6Z",
  signOut: "M10 4H5v16h5m5-12 4 4-4 4m4-4H10",
  stop: "M7.5 7.5h9v9h-9Z",
  system: `${CIRCLE}M12 3v18m0-13.5 3.5-3.5M12 12.5 18.5 6M12 17.5l8.5-8.5`,
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8Zm0-5.5V4m0 16v1.5M2.5 12H4m16 0h1.5M5.3 5.3l1 1m11.4 11.4 1 1m0-13.4-1 1M6.3 17.7l-1 1",
  thought: "M9.5 21h5M9 17.5c0-3-3-4-3-8.5a6 6 0 0 1 12 0c0 4.5-3 5.5-3 8.5Z",
  thumbDown:
    "M8 13V4H4v9Zm0 0 4 7.5c2 0 3-1.5 2.5-3.5l-.5-2.5h4.5a2 2 0 0 0 2-2.4l-1.3-6.5a2 2 0 0 0-2-1.6H8",
  thumbUp: "M8 11v9H4v-9Zm0 0 4-7.5c2 0 3 1.5 2.5 3.5l-.5 2.5h4.5a2 2 0 0 1 2 2.4l-1.3 6.5a2 2 0 0 1-2 1.6H8",
  tool: "M13 3 5 13.5h6.5L11 21l8-10.5h-6.5Z",
  undo: "M4 4v5h5M4 9l3-3a8 8 0 1 1-2.6 8.5",
  upload: "M12 15V4m-4.5 4.5L12 4l4.5 4.5M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className={`icon icon-${name}`} viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
