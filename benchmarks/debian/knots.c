/* Prints the HOMFLY polynomials of torus knots, each given to the library as a closed braid. */
#include <homfly.h>
#include <stdio.h>

/* With coprime arguments the braid closes into one string, which passes each crossing twice. */
static void print_polynomial(int strands, int twists) {
    static char text[1 << 14];
    int crossings = twists * (strands - 1), place = 0;
    char *end = text + sprintf(text, "1 %d", 2 * crossings);
    do {
        for (int crossing = 0; crossing < crossings; crossing++) {
            int left = crossing % (strands - 1);
            if (place != left && place != left + 1) continue;
            end += sprintf(end, " %d %d", crossing, place == left ? 1 : -1);
            place = place == left ? left + 1 : left;
        }
    } while (place != 0);
    for (int crossing = 0; crossing < crossings; crossing++) end += sprintf(end, " %d 1", crossing);
    sprintf(end, " ");
    printf("T(%d, %d): %s\n", strands, twists, homfly_str(text));
}

int main(void) {
    for (int twists = 2; twists < 20; twists++) {
        if (twists % 5) print_polynomial(5, twists);
        if (twists % 7 && twists < 11) print_polynomial(7, twists);
    }
}
