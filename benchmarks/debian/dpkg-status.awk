# Prints dpkg's status file for a system whose packages each depend on a few earlier ones.
BEGIN {
    for (at = 1; at <= 10000; at++) {
        printf "Package: part%d\nStatus: install ok installed\nPriority: optional\nSection: misc\n", at
        printf "Version: 1.%d\nProvides: service%d\n", at % 40, at % 3000
        if (at > 10) {
            printf "Depends: part%d (>= 1.0), part%d | part%d, part%d\n", at / 2, at / 3, at / 5, at / 7
        }
        printf "Description: part number %d\n\n", at
    }
}
