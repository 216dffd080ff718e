// Choosing a time on the chart opens the URL of that range, and clicking a dot opens its request.

/** A shorter drag is a click, which takes the bar under it. */
const MIN_DRAG_PIXELS = 4;
const MAX_DOT_PIXELS = 12;
/** Dots are placed on a square of this side. */
const DOT_SIDE = 1000;

function makeDraggable(area) {
  const overlay = area.querySelector('.drag');
  const band = overlay.querySelector('.dragged');
  const [from, to, step] = ['from', 'to', 'step'].map(key => Number(overlay.dataset[key]));
  const within = time => Math.min(Math.max(time, from), to - 1);
  const timeAt = x => {
    const box = overlay.getBoundingClientRect();
    return within(from + ((x - box.left) / box.width) * (to - from));
  };
  /** The whole units that hold both times. */
  const around = (a, b, unit) => [
    unit * Math.floor(Math.min(a, b) / unit),
    unit * (Math.floor(Math.max(a, b) / unit) + 1),
  ];
  const show = times => {
    const [left, right] = times.map(time => (100 * (within(time) - from)) / (to - from));
    band.setAttribute('x', `${left}%`);
    band.setAttribute('width', `${right - left}%`);
  };
  const open = times => {
    const url = new URL(overlay.dataset.link, location.href);
    overlay.dataset.keys.split(' ').forEach((key, nth) => url.searchParams.set(key, inUtc(times[nth])));
    cancel();
    location.assign(url.href.replaceAll('%3A', ':'));
  };
  // Where the pointer went down, and the two ends of what the keys have chosen.
  let pressedAt = null;
  let keyed = null;
  const cancel = () => {
    [pressedAt, keyed] = [null, null];
    band.removeAttribute('width');
  };

  area.addEventListener('pointerdown', event => {
    if (event.button !== 0) return;
    pressedAt = event.clientX;
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener('pointermove', event => {
    if (pressedAt !== null) show(around(timeAt(pressedAt), timeAt(event.clientX), 1000));
  });
  area.addEventListener('pointerup', event => {
    if (pressedAt === null) return;
    const unit = Math.abs(event.clientX - pressedAt) < MIN_DRAG_PIXELS ? step : 1000;
    open(around(timeAt(pressedAt), timeAt(event.clientX), unit));
  });
  area.addEventListener('keydown', event => {
    const move = { ArrowLeft: -step, ArrowRight: step, Home: from - to, End: to - from }[event.key];
    if (event.key === 'Escape') cancel();
    if (event.key === 'Enter' && keyed) open(around(...keyed, step));
    if (move === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    const time = within((keyed ? keyed[1] : to) + move);
    keyed = [event.shiftKey && keyed ? keyed[0] : time, time];
    show(around(...keyed, step));
  });
  ['pointercancel', 'blur'].forEach(name => area.addEventListener(name, cancel));
}

function makeClickable(area) {
  const dots = area.dataset.dots.split(',').map(dot => dot.split(' '));
  const traceAt = ({ clientX, clientY }) => {
    const box = area.querySelector('svg').getBoundingClientRect();
    const distance = ([x, y]) =>
      Math.hypot(box.x + (x * box.width) / DOT_SIDE - clientX, box.y + (y * box.height) / DOT_SIDE - clientY);
    const nearest = dots.reduce((best, dot) => (distance(dot) < distance(best) ? dot : best));
    return distance(nearest) <= MAX_DOT_PIXELS ? nearest[2] : null;
  };
  area.addEventListener('pointermove', event => area.classList.toggle('pointed', traceAt(event) !== null));
  area.addEventListener('click', event => {
    const trace = traceAt(event);
    if (trace) location.assign(area.dataset.link + trace);
  });
}
