// A live view fetches itself again, and says so whenever it is not as fresh as it looks.

const RENEWAL_MS = 5000;
/** An open page takes no more than a part in this many of the server's time. */
const REST_PER_WORK = 5;
const FOCUSABLE = 'a, button, summary, [tabindex]';

let renewedAt = Date.now();
let timer = null;

function enliven(main) {
  showTimes(main);
  main.querySelectorAll('.draggable').forEach(makeDraggable);
  main.querySelectorAll('.dotted').forEach(makeClickable);
  main.addEventListener('input', () => main.classList.add('edited'));
}

/** A renewal would take away what the reader is doing. */
function isInUse() {
  const busy = 'main.edited, input:focus, select:focus, .picker[open], .dragged[width], .waterfall:target';
  return document.querySelector(busy) !== null || String(getSelection()) !== '';
}

function replace(main) {
  const old = document.querySelector('main');
  const [before, after] = [old, main].map(root => [...root.querySelectorAll(FOCUSABLE)]);
  const focused = before.indexOf(document.activeElement);
  const href = before[focused]?.getAttribute('href');
  const opened = [...old.querySelectorAll('details')].map(details => details.open);
  main.querySelectorAll('details').forEach((details, nth) => (details.open = opened[nth] ?? details.open));
  old.replaceWith(main);
  enliven(main);
  const same = after.find(element => href && element.getAttribute('href') === href);
  (same ?? after[focused])?.focus({ preventScroll: true });
}

function markStale(state, reason) {
  const [stale, badge] = ['#stale', '.liveness .state'].map(it => document.querySelector(it));
  const link = Object.assign(document.createElement('a'), { textContent: 'Back to live' });
  link.href = location.pathname + location.search;
  stale.replaceChildren(`This is as of ${clockAt(renewedAt).slice(11, 19)}. ${reason} `, link);
  stale.hidden = false;
  Object.assign(badge, { className: 'state paused', textContent: state });
}

async function renew() {
  const started = Date.now();
  timer = null;
  try {
    if (document.hidden) return;
    const page = isInUse() ? null : await (await fetch(location.href)).text();
    if (page === null || isInUse()) return markStale('paused', 'It waits while you use it.');
    const main = new DOMParser().parseFromString(page, 'text/html').querySelector('main:has(.liveness)');
    if (!main) throw new Error('no view');
    replace(document.adoptNode(main));
    renewedAt = Date.now();
    document.querySelector('#stale').hidden = true;
  } catch {
    markStale('offline', 'The server does not answer.');
  } finally {
    timer = setTimeout(renew, Math.max(RENEWAL_MS, REST_PER_WORK * (Date.now() - started)));
  }
}

enliven(document.querySelector('main'));

if (document.querySelector('[data-renews]')) {
  timer = setTimeout(renew, Math.max(RENEWAL_MS, REST_PER_WORK * performance.now()));
  document.addEventListener('visibilitychange', () => {
    if (timer === null || document.hidden) return;
    clearTimeout(timer);
    renew();
  });
}

document.addEventListener('keydown', event => {
  const search = document.querySelector('.search input:not([type=hidden])');
  if (event.key !== '/' || event.target.matches('input') || !search) return;
  event.preventDefault();
  search.focus();
});
