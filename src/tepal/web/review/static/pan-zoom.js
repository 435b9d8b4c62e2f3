// Zoom with the wheel and pan by dragging. Coordinates are CSS pixels from the element's centre.

const MAX_CLICK_MOVEMENT = 4; // pixels

export class PanZoom {
  scale = 1;
  x = 0;
  y = 0;

  // `onChange` may constrain `x` and `y`. `onClick` gets a click that was not a drag.
  constructor(element, { maxScale, onChange, onClick }) {
    Object.assign(this, { maxScale, onChange });
    const getPoint = ({ clientX, clientY }) => {
      const { left, top, width, height } = element.getBoundingClientRect();
      return [clientX - left - width / 2, clientY - top - height / 2];
    };
    let lastPoint = null;
    let movement = 0;
    element.onwheel = (event) => {
      event.preventDefault();
      const exponent = -event.deltaY / (event.ctrlKey ? 60 : 300); // a pinch sets ctrlKey
      this.zoomTo(this.scale * 2 ** exponent, ...getPoint(event));
    };
    element.onpointerdown = (event) => {
      if (event.button) return;
      element.setPointerCapture(event.pointerId);
      [lastPoint, movement] = [getPoint(event), 0];
    };
    element.onpointermove = (event) => {
      if (!lastPoint) return;
      const [dx, dy] = getPoint(event).map((value, axis) => value - lastPoint[axis]);
      [lastPoint, movement] = [getPoint(event), movement + Math.hypot(dx, dy)];
      this.panBy(dx, dy);
    };
    element.onpointerup = element.onpointercancel = (event) => {
      if (lastPoint && movement <= MAX_CLICK_MOVEMENT && event.type === "pointerup") onClick(...getPoint(event));
      lastPoint = null;
    };
  }

  // The point (x, y) stays where it is.
  zoomTo(scale, x = 0, y = 0) {
    scale = Math.min(Math.max(scale, 1), this.maxScale);
    this.x = scale === 1 ? 0 : x - ((x - this.x) * scale) / this.scale;
    this.y = scale === 1 ? 0 : y - ((y - this.y) * scale) / this.scale;
    this.scale = scale;
    this.onChange();
  }

  panBy(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.onChange();
  }
}
