// State modules call `notifyChange`, and the views render in a listener.

const listeners = [];
let isScheduled = false;

export const addChangeListener = (listener) => listeners.push(listener);

/** Call each listener in a microtask, once for any number of synchronous changes. */
export function notifyChange() {
  if (isScheduled) return;
  isScheduled = true;
  queueMicrotask(() => {
    isScheduled = false;
    for (const listener of listeners) listener();
  });
}
