// The server writes times in UTC. Here they are shown, and picked, in the zone that the reader chose.
'use strict';

const isLocal = localStorage.getItem('zone') === 'local';
const INSTANT = /\d{4}-\d\d-\d\dT[\d:.]+Z/;

const offsetMinutes = ms => (isLocal ? -new Date(ms).getTimezoneOffset() : 0);
/** What a clock in the zone reads, written as RFC 3339 is. */
const clockAt = ms => new Date(ms + 60000 * offsetMinutes(ms)).toISOString();
const inUtc = ms => new Date(ms).toISOString().replace('.000Z', 'Z');

function withOffset(instant) {
  const ms = Date.parse(instant);
  const offset = new Date(60000 * Math.abs(offsetMinutes(ms))).toISOString().slice(11, 16);
  return clockAt(ms).slice(0, instant.length - 1) + (offsetMinutes(ms) < 0 ? '-' : '+') + offset;
}

function makePicker(input) {
  const ms = Date.parse(input.value);
  // A mistyped time stays as it was typed.
  if (!INSTANT.test(input.value) || Number.isNaN(ms)) return;
  Object.assign(input, { value: clockAt(ms).slice(0, 19), type: 'datetime-local', step: 1 });
  input.form.addEventListener('formdata', ({ formData }) => {
    if (input.value) formData.set(input.name, inUtc(Date.parse(input.value + (isLocal ? '' : 'Z'))));
  });
}

function showTimes(root) {
  root.querySelectorAll('input.time').forEach(makePicker);
  for (const element of root.querySelectorAll('[data-clock]')) {
    const [ms, from, to] = element.dataset.clock.split(' ').map(Number);
    element.textContent = clockAt(ms).slice(from, to) + element.textContent.slice(to - from);
  }
  // A command must stay as it can be pasted.
  for (const time of isLocal ? root.querySelectorAll('time:not(code time)') : []) {
    time.textContent = time.textContent.replace(INSTANT, withOffset);
  }
  const zone = root.querySelector('#zone');
  if (!zone) return;
  Object.assign(zone, { hidden: false, textContent: isLocal ? 'Local time' : 'UTC' });
  zone.title = isLocal ? 'Show times in UTC' : 'Show local times';
  zone.addEventListener('click', () => {
    localStorage.setItem('zone', isLocal ? 'utc' : 'local');
    location.reload();
  });
}
