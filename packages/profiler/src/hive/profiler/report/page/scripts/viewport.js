// Tracks which part of the recording is in view, and converts between times and pixels.

const MIN_SPAN = 20;

/** The interval of time that the timeline shows, which always lies within the recording. */
export class Viewport {
  /**
   * @param {number} length The length of the recording.
   * @param {() => void} onChange
   */
  constructor(length, onChange) {
    this.length = Math.max(length, MIN_SPAN);
    this.onChange = onChange;
    this.start = 0;
    this.span = this.length;
    this.width = 1;
  }

  /** The time at the right edge. */
  get end() {
    return this.start + this.span;
  }

  /** The time that one pixel covers. */
  get perPixel() {
    return this.span / this.width;
  }

  /** Whether the whole recording is in view. */
  get showsAll() {
    return this.span >= this.length;
  }

  /**
   * Return the horizontal position of a time.
   *
   * @param {number} time
   */
  x(time) {
    return (time - this.start) / this.perPixel;
  }

  /**
   * Return the time at a horizontal position.
   *
   * @param {number} x
   */
  time(x) {
    return this.start + x * this.perPixel;
  }

  /**
   * Show `span` nanoseconds from `start`, or the nearest interval that the recording allows.
   *
   * @param {number} start
   * @param {number} span
   */
  show(start, span) {
    this.span = this.clampSpan(span);
    this.start = Math.min(Math.max(start, 0), this.length - this.span);
    this.onChange();
  }

  /** Zoom out to the whole recording. */
  showAll() {
    this.show(0, this.length);
  }

  /**
   * Centre an interval, and zoom so that it fills a fraction of the width.
   *
   * @param {number} start
   * @param {number} duration
   * @param {number} [fraction]
   */
  fit(start, duration, fraction = 0.94) {
    const span = this.clampSpan(duration / fraction);
    this.show(start + (duration - span) / 2, span);
  }

  /**
   * Zoom in by a factor, keeping the time at position `x` in place.
   *
   * @param {number} factor
   * @param {number} [x]
   */
  zoom(factor, x = this.width / 2) {
    const span = this.clampSpan(this.span / factor);
    this.show(this.time(x) - (span * x) / this.width, span);
  }

  /**
   * Pan to the right by a number of pixels.
   *
   * @param {number} pixels
   */
  move(pixels) {
    this.show(this.time(pixels), this.span);
  }

  /**
   * Limit a span to the range that can be shown.
   *
   * @param {number} span
   */
  clampSpan(span) {
    // Far into a long recording, a float no longer tells the pixels of a short view apart.
    return Math.min(Math.max(span, MIN_SPAN, this.length * 1e-12), this.length);
  }
}
