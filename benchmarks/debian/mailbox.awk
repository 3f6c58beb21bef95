# Prints a mailbox with `messages` messages of `lines` lines each.
BEGIN {
    seed = 1
    for (message = 1; message <= messages; message++) {
        print "From ann@example.org Mon Jan  1 12:00:00 2024"
        print "From: ann@example.org\nTo: bob@example.org\nDate: Mon, 1 Jan 2024 12:00:00 +0000"
        print "Subject: Minutes, part " message "\n"
        for (line = 0; line < lines; line++) {
            for (word = 0; word < 10; word++) {
                seed = seed * 75 % 65537
                printf "item%d%s", seed % (1 + seed % 997), word < 9 ? " " : "\n"
            }
        }
        print ""
    }
}
