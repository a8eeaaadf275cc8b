// One route, read again and again.

import { get } from "./api.js";
import * as clock from "./clock.js";

// To spare a busy control plane, a feed waits up to this many times as long as its last call took.
const REST_FACTOR = 4;
// A call that spans a laptop's sleep must not earn hours of rest.
const MAX_COUNTED_CALL_S = 60;
const MAX_RETRY_S = 10;
// However slow the control plane is, data that is this much overdue is stale.
const STALE_GRACE_S = 15;
// Agents date their own steps, and one's clock may run a little ahead.
const PERIOD_OVERRUN_S = 5;

export class Feed {
  #source;
  #onChange;
  #timer;
  #request;
  #tookS = 0;

  /**
   * `source` is {route, query, period, everyS, prepare, context}. `placeholder` is shown until the
   * first answer, so that changing a filter does not blank the page.
   */
  constructor(source, onChange, placeholder) {
    this.#source = source;
    this.#onChange = onChange;
    this.data = placeholder;
    this.error = null;
    this.readAt = null;
    this.askedAt = null;
    this.refresh();
  }

  get ageS() {
    return this.readAt === null ? 0 : Math.max(0, clock.localNow() - this.readAt);
  }

  get isStale() {
    const overdue = this.ageS > this.#source.everyS + STALE_GRACE_S;
    return this.readAt !== null && (this.error !== null || overdue);
  }

  get isFresh() {
    return this.readAt !== null && !this.isStale;
  }

  /** How long the call in flight has taken so far. */
  get waitedS() {
    return this.askedAt === null ? 0 : clock.localNow() - this.askedAt;
  }

  get #restS() {
    const [{ everyS }, tookS] = [this.#source, this.#tookS];
    const staysFreshS = everyS + STALE_GRACE_S - 3 * tookS;
    return Math.max(everyS, tookS, Math.min(REST_FACTOR * tookS, staysFreshS));
  }

  stop() {
    clearTimeout(this.#timer);
    this.#request?.abort();
  }

  async refresh() {
    this.stop();
    const { signal } = (this.#request = new AbortController());
    const began = (this.askedAt = clock.localNow());
    const elapsedS = () => Math.min(clock.localNow() - began, MAX_COUNTED_CALL_S);
    try {
      const answer = await this.#read(signal);
      if (signal.aborted) return;
      this.data = this.#source.prepare?.(answer) ?? answer;
      [this.error, this.readAt, this.#tookS] = [null, began, elapsedS()];
    } catch (error) {
      if (signal.aborted) return;
      this.error = error;
      if (this.readAt === null) this.data = undefined;
    }
    this.askedAt = null;
    const retryS = Math.max(Math.min(this.#restS, MAX_RETRY_S), elapsedS());
    const waitS = this.error ? retryS : this.#restS;
    // A hidden tab reads nothing, and is refreshed when it is shown.
    this.#timer = setTimeout(() => document.hidden || this.refresh(), waitS * 1000);
    this.#onChange();
  }

  async #read(signal) {
    const { route, query, period, context } = this.#source;
    if (!period) return timed(route, query, signal, context);
    if (!clock.isSet()) await timed("status", {}, signal);
    const since = period.since ?? clock.iso(clock.now() - period.lastS);
    const until = period.until ?? clock.iso(clock.now() + PERIOD_OVERRUN_S);
    return get(route, { ...query, since, until }, signal);
  }
}

async function timed(route, query, signal, context) {
  const sent = clock.localNow();
  const answer = await get(route, query, signal, context);
  if (answer.time) clock.learn(answer.time, sent, clock.localNow());
  return answer;
}
