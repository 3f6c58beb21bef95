# Prints 360 bars of LilyPond for two hands.
function note(step, octave) { return substr("cdefgab", step % 7 + 1, 1) octave }

BEGIN {
    print "\\version \"2.24.0\"\n\\header { tagline = ##f }\n\\new PianoStaff <<\n\\new Staff {"
    for (bar = 0; bar < 360; bar++) {
        print note(bar, "'8("), note(bar + 2, "'"), note(bar * 3, "''"), note(bar + 4, "')"),
            note(bar * 5, "'4-."), note(bar + 1, bar % 8 ? "''" : "''\\mf"), "|"
    }
    print "}\n\\new Staff { \\clef bass"
    for (bar = 0; bar < 360; bar++) {
        print "<" note(bar), note(bar + 2), note(bar + 4) ">2", note(bar * 2, ",4"), note(bar + 3), "|"
    }
    print "}\n>>"
}
