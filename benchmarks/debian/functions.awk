# Prints a Neko program in which each function builds a table and calls the one before.
BEGIN {
    print "step0 = function(n) n;"
    for (at = 1; at <= 2000; at++) {
        print "step" at " = function(n) {"
        print "    var table = { name => \"step " at "\", cells => $array(n, n + 1, " at ") }, at = 0;"
        print "    while (at < 3) { n = (n * 31 + table.cells[at]) % 65537; at += 1; }"
        print "    if (n % 2 == 0) step" at - 1 "(n + $ssize(table.name)) else step" at - 1 "(n);"
        print "};"
    }
    print "$print(step20(1), \"\\n\");"
}
