path[] kept;
real total = 0;
for (int i = 0; i < 6000; ++i) {
  path curve = (0, 0) .. (i % 17, 3) .. (5, i % 11) .. (9, 9);
  total += sum(sequence(new real(int k) { return point(curve, k / 10).x; }, 30));
  if (i % 20 == 0) kept.push(curve);
}
write(round(total), kept.length, round(arclength(kept[299])));
