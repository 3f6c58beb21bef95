import contour;
size(400);
real height(real x, real y) { return sin(x * y) + cos(2 * x) * sin(3 * y); }
draw(contour(height, (-3, -3), (3, 3), sequence(-8, 8) / 5, 100, operator ..));
