// Dragging over the chart opens the URL of that range. A view that ends now renews itself.
'use strict';

const RENEWAL_MS = 5000;
/** A shorter drag is a click, which takes the bar under it. */
const MIN_DRAG_PIXELS = 4;

function makeDraggable(area) {
  const overlay = area.querySelector('.drag');
  const band = overlay.querySelector('.dragged');
  const [from, to, step] = ['from', 'to', 'step'].map(key => Number(overlay.dataset[key]));
  let pressedAt = null;

  const extent = event => {
    const box = overlay.getBoundingClientRect();
    const share = x => Math.min(Math.max((x - box.left) / box.width, 0), 1);
    return [share(Math.min(pressedAt, event.clientX)), share(Math.max(pressedAt, event.clientX))];
  };
  const cancel = () => {
    pressedAt = null;
    band.removeAttribute('width');
  };

  area.addEventListener('pointerdown', event => {
    if (event.button !== 0) return;
    pressedAt = event.clientX;
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener('pointermove', event => {
    if (pressedAt === null) return;
    const [left, right] = extent(event);
    band.setAttribute('x', `${100 * left}%`);
    band.setAttribute('width', `${100 * (right - left)}%`);
  });
  area.addEventListener('pointerup', event => {
    if (pressedAt === null) return;
    const unit = Math.abs(event.clientX - pressedAt) < MIN_DRAG_PIXELS ? step : 1000;
    const [first, last] = extent(event).map(share => (from + share * (to - from)) / unit);
    const url = new URL(overlay.dataset.link, location.href);
    overlay.dataset.keys.split(' ').forEach((key, nth) => {
      const time = new Date(unit * (nth === 0 ? Math.floor(first) : Math.floor(last) + 1));
      url.searchParams.set(key, time.toISOString().replace('.000Z', 'Z'));
    });
    pressedAt = null;
    location.assign(url.href.replaceAll('%3A', ':'));
  });
  area.addEventListener('pointercancel', cancel);
  window.addEventListener('keydown', event => event.key === 'Escape' && cancel());
  window.addEventListener('pageshow', cancel);
}

document.querySelectorAll('.draggable').forEach(makeDraggable);

if (document.querySelector('.live')) {
  setInterval(() => {
    const isInUse = document.activeElement !== document.body || String(getSelection());
    if (!document.hidden && !isInUse) location.reload();
  }, RENEWAL_MS);
}
