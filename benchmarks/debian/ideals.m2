-- The cyclic roots, a resolution of a determinantal ideal, and some work for the interpreter.
R = ZZ/32003[x_0..x_5]
cyclic = ideal apply(1..5, d -> sum(6, i -> product(d, k -> x_((i + k) % 6)))) + ideal(product gens R - 1)
print(numgens source gens gb cyclic, degree cyclic)

S = ZZ/101[y_0..y_14]
print betti res minors(2, genericMatrix(S, y_0, 3, 5))

T = QQ[a, b, c]
print sum(1..40, n -> #terms (a + 2*b/3 - c + 1)^(n // 2))
print tally apply(partitions 32, p -> #conjugate p % 5)
