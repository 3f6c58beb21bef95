# Prints an SVG drawing of groups of simple shapes.
BEGIN {
    print "<svg xmlns='http://www.w3.org/2000/svg' width='1000' height='1000'>"
    for (at = 0; at < 1000; at++) {
        x = at % 40 * 25
        y = int(at / 40) * 40
        printf "<g id='group%d' transform='rotate(%d %d %d)' fill='#%06x'>\n", at, at % 90, x, y, at * 16001
        printf "<rect id='rect%d' x='%d' y='%d' width='20' height='12' rx='3'/>\n", at, x, y
        printf "<circle id='circle%d' cx='%d' cy='%d' r='%d' stroke='black'/>\n", at, x, y, 3 + at % 7
        printf "<ellipse id='ellipse%d' cx='%d' cy='%d' rx='9' ry='4' opacity='0.5'/>\n</g>\n", at, x, y + 15
    }
    print "</svg>"
}
