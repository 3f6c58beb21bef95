import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicReferenceArray;

/**
 * The six workloads of docs/workloads.md. Usage: Workloads WORKLOAD small|full, or Workloads cache
 * large. It runs the workload twice, so that the JIT is warm, and prints one JSON line for the second run.
 *
 * <p>Escape analysis cannot remove the allocations: each object is either stored somewhere
 * long-lived or passes through a recursive call that the JIT does not flatten. README.md says how
 * to confirm that on a given JVM.
 */
public final class Workloads {
    // ---- Common definitions ----

    static final long GOLDEN = 0x9E3779B97F4A7C15L;

    static final class Rng {
        private long state;

        Rng(long seed) {
            state = seed;
        }

        long next() {
            long z = state += GOLDEN;
            z = (z ^ (z >>> 30)) * 0xBF58476D1CE4E5B9L;
            z = (z ^ (z >>> 27)) * 0x94D049BB133111EBL;
            return z ^ (z >>> 31);
        }
    }

    static long fold(long h, long x) {
        return (Long.rotateLeft(h, 5) ^ x) * GOLDEN;
    }

    static byte[] newBytes(long length, long fill) {
        byte[] b = new byte[(int) length];
        Arrays.fill(b, (byte) fill);
        return b;
    }

    static long probe(byte[] b) {
        return (long) b.length << 16 | (b[0] & 255L) << 8 | (b[b.length - 1] & 255L);
    }

    record Pair(Object first, Object second) {}

    static final class Node {
        Node left, right;
        final long value;

        Node(Node left, Node right, long value) {
            this.left = left;
            this.right = right;
            this.value = value;
        }
    }

    static Node build(int depth, long v) {
        if (depth == 0) return new Node(null, null, v);
        Node left = build(depth - 1, 2 * v);
        Node right = build(depth - 1, 2 * v + 1);
        return new Node(left, right, v);
    }

    static long digest(Node n) {
        if (n.left == null) return n.value;
        return n.value + 3 * digest(n.left) + 5 * digest(n.right);
    }

    // ---- trees ----

    static long temporaryTree(int depth, long v) {
        return digest(build(depth, v));
    }

    static long trees(boolean full) {
        int maxDepth = full ? 20 : 16;
        Rng rng = new Rng(1);
        long h = 0;
        Node kept = build(maxDepth, rng.next());
        for (int depth = 4; depth <= maxDepth; depth += 2)
            for (int i = 1 << (maxDepth - depth + 2); i > 0; i--)
                h = fold(h, temporaryTree(depth, rng.next()));
        return fold(h, digest(kept));
    }

    // ---- gcbench ----

    static void populate(Node n, int depth) {
        if (depth == 0) return;
        n.left = new Node(null, null, 2 * n.value);
        n.right = new Node(null, null, 2 * n.value + 1);
        populate(n.left, depth - 1);
        populate(n.right, depth - 1);
    }

    static Node buildTopDown(int depth, long v) {
        Node root = new Node(null, null, v);
        populate(root, depth);
        return root;
    }

    static long sampledTree(boolean topDown, int depth, long r) {
        Node n = topDown ? buildTopDown(depth, r) : build(depth, r);
        long sum = 0;
        for (; n != null; r >>>= 1) {
            sum += n.value;
            n = (r & 1) != 0 ? n.right : n.left;
        }
        return sum;
    }

    static int treeSize(int depth) {
        return (2 << depth) - 1;
    }

    static long gcbench(boolean full) {
        int rounds = full ? 10 : 1;
        Rng rng = new Rng(2);
        long h = fold(0, sampledTree(false, 18, rng.next()));
        Node kept = buildTopDown(16, rng.next());
        double[] array = new double[500_000];
        for (int i = 0; i < array.length; i++) array[i] = 1.0 / (i + 1);

        for (int round = 0; round < rounds; round++)
            for (int depth = 4; depth <= 16; depth += 2) {
                int count = (full ? 2 : 1) * treeSize(18) / treeSize(depth);
                for (int i = 0; i < count; i++) h = fold(h, sampledTree(true, depth, rng.next()));
                for (int i = 0; i < count; i++) h = fold(h, sampledTree(false, depth, rng.next()));
            }

        h = fold(h, digest(kept));
        for (double d : array) h = fold(h, Double.doubleToRawLongBits(d));
        return h;
    }

    // ---- splay ----

    static final int PAYLOAD_DEPTH = 3;

    static final class SplayNode {
        SplayNode left, right;
        final Pair payload;
        final long key;

        SplayNode(Pair payload, long key) {
            this.payload = payload;
            this.key = key;
        }
    }

    static boolean below(long a, long b) {
        return Long.compareUnsigned(a, b) < 0;
    }

    /** Above depth 0 both fields are Pairs; at depth 0 both are byte arrays. */
    static Pair newPayload(int depth, long v) {
        Object first, second;
        if (depth == 0) {
            first = newBytes(40, v);
            second = newBytes(16 + (v & 31), v >>> 8);
        } else {
            first = newPayload(depth - 1, 3 * v + 1);
            second = newPayload(depth - 1, 5 * v + 2);
        }
        return new Pair(first, second);
    }

    static long samplePayload(SplayNode n) {
        Pair p = n.payload;
        for (int i = 0; i < PAYLOAD_DEPTH; i++) p = (Pair) ((n.key >>> i & 1) != 0 ? p.second : p.first);
        return n.key + probe((byte[]) p.first) + 3 * probe((byte[]) p.second);
    }

    /** Top-down splay. Returns the new root: the node with the key, or a neighbour. */
    static SplayNode splayTo(SplayNode t, long key) {
        SplayNode low = null, lowTail = null, high = null, highTail = null;
        while (key != t.key) {
            if (below(key, t.key)) {
                if (t.left != null && below(key, t.left.key)) {
                    SplayNode child = t.left;
                    t.left = child.right;
                    child.right = t;
                    t = child;
                }
                if (t.left == null) break;
                if (highTail != null) highTail.left = t; else high = t;
                highTail = t;
                t = t.left;
            } else {
                if (t.right != null && below(t.right.key, key)) {
                    SplayNode child = t.right;
                    t.right = child.left;
                    child.left = t;
                    t = child;
                }
                if (t.right == null) break;
                if (lowTail != null) lowTail.right = t; else low = t;
                lowTail = t;
                t = t.right;
            }
        }
        if (lowTail != null) {
            lowTail.right = t.left;
            t.left = low;
        }
        if (highTail != null) {
            highTail.left = t.right;
            t.right = high;
        }
        return t;
    }

    static SplayNode splayInsert(SplayNode root, long key) {
        Pair payload = newPayload(PAYLOAD_DEPTH, key);
        SplayNode n = new SplayNode(payload, key);
        if (root == null) return n;
        root = splayTo(root, key);
        if (below(key, root.key)) {
            n.left = root.left;
            n.right = root;
            root.left = null;
        } else {
            n.right = root.right;
            n.left = root;
            root.right = null;
        }
        return n;
    }

    /** Detaches the root and returns what is left of the tree. */
    static SplayNode splayRemoveRoot(SplayNode root) {
        SplayNode rest = root.right;
        if (root.left != null) {
            rest = splayTo(root.left, root.key);
            rest.right = root.right;
        }
        root.left = root.right = null;
        return rest;
    }

    static long splay(boolean full) {
        int nodes = full ? 50_000 : 4_000, steps = full ? 600_000 : 40_000;
        Rng rng = new Rng(3);
        long h = 0;
        SplayNode root = null;
        for (int i = 0; i < nodes; i++) root = splayInsert(root, rng.next());
        for (int i = 0; i < steps; i++) {
            root = splayInsert(root, rng.next());
            root = splayTo(root, rng.next());
            h = fold(h, samplePayload(root));
            root = splayRemoveRoot(root);
        }
        while (root != null) {
            root = splayTo(root, 0);
            h = fold(h, samplePayload(root));
            root = splayRemoveRoot(root);
        }
        return h;
    }

    // ---- cache ----

    static final int LOOKUPS_PER_REQUEST = 50;

    /** Set only by the cache workload. */
    static long[] latencies;

    /** A reply is small enough for the JIT to inline and keep partly in registers unless it escapes. */
    static Node lastReply;

    static final class Entry {
        Entry chain, older, newer;
        /** A chain of chunks: first is a byte array, second is the next Pair. */
        final Pair value;
        final long key;

        Entry(Pair value, long key) {
            this.value = value;
            this.key = key;
        }
    }

    static Pair newValue(long r) {
        Pair value = null;
        for (int i = 0; i <= (r & 15); i++) {
            boolean large = i == 0 && (r >>> 4 & 4095) == 0;
            long length = large ? 16384 + (r >>> 16 & 131071) : 64 + (r >>> (16 + i) & 255);
            byte[] chunk = newBytes(length, (r >>> 48) + i);
            value = new Pair(chunk, value);
        }
        return value;
    }

    static final class Cache {
        final Entry[] buckets;
        final int capacity;
        Entry oldest, newest;
        int count;

        Cache(int capacity) {
            this.capacity = capacity;
            buckets = new Entry[8 * capacity];
        }

        void unlink(Entry e) {
            if (e.older != null) e.older.newer = e.newer; else oldest = e.newer;
            if (e.newer != null) e.newer.older = e.older; else newest = e.older;
            e.older = e.newer = null;
        }

        void append(Entry e) {
            e.older = newest;
            if (newest != null) newest.newer = e; else oldest = e;
            newest = e;
        }

        int bucket(long key) {
            return (int) (key * GOLDEN >>> 32) & (buckets.length - 1);
        }

        void evict() {
            Entry e = oldest;
            unlink(e);
            int b = bucket(e.key);
            if (buckets[b] == e) {
                buckets[b] = e.chain;
            } else {
                Entry before = buckets[b];
                while (before.chain != e) before = before.chain;
                before.chain = e.chain;
            }
            e.chain = null;
            count--;
        }

        Entry insert(long key, long r) {
            if (count == capacity) evict();
            Pair value = newValue(r);
            Entry e = new Entry(value, key);
            int b = bucket(key);
            e.chain = buckets[b];
            buckets[b] = e;
            append(e);
            count++;
            return e;
        }

        Entry lookup(long key, long r) {
            Entry e = buckets[bucket(key)];
            while (e != null && e.key != key) e = e.chain;
            if (e == null) return insert(key, r);
            unlink(e);
            append(e);
            return e;
        }
    }

    static long request(Cache c, Rng rng, long h) {
        for (int i = 0; i < LOOKUPS_PER_REQUEST; i++) {
            long r = rng.next();
            long keys = (r & 3) == 0 ? c.capacity / 16 : c.capacity * 16L;
            Entry e = c.lookup(r >>> 2 & (keys - 1), rng.next());
            Node reply = build(2, e.key + probe((byte[]) e.value.first));
            lastReply = reply;
            h = fold(h, digest(reply));
        }
        return h;
    }

    static long cache(boolean full, boolean large) {
        int capacity = large ? 1 << 20 : full ? 1 << 17 : 1 << 13;
        int requests = large ? 200_000 : full ? 25_000 : 2_000;
        Rng rng = new Rng(4);
        long h = 0;
        latencies = new long[requests];

        Cache c = new Cache(capacity);
        for (long key = 0; key < capacity; key++) c.insert(key, rng.next());

        long before = System.nanoTime();
        for (int i = 0; i < requests; i++) {
            h = request(c, rng, h);
            long after = System.nanoTime();
            latencies[i] = after - before;
            before = after;
        }
        for (Entry e = c.oldest; e != null; e = e.newer)
            for (Pair p = e.value; p != null; p = (Pair) p.second) h = fold(h, e.key + probe((byte[]) p.first));
        return h;
    }

    // ---- threads ----

    static long work(AtomicReferenceArray<Node> table, int steps, long seed) {
        Rng rng = new Rng(seed);
        long sum = 0;
        for (int i = 0; i < steps; i++) {
            sum += fold(1, temporaryTree(5, rng.next()));
            Node message = build(3, rng.next());
            Node received = table.getAndSet((int) rng.next() & (table.length() - 1), message);
            if (received != null) sum += fold(2, digest(received));
        }
        return sum;
    }

    static long threads(boolean full) throws InterruptedException {
        int slots = full ? 1 << 17 : 1 << 13, steps = full ? 500_000 : 30_000;
        AtomicReferenceArray<Node> table = new AtomicReferenceArray<>(slots);
        long[] sums = new long[2];
        Thread[] workers = {
            new Thread(() -> sums[0] = work(table, steps, 5)),
            new Thread(() -> sums[1] = work(table, steps, 6)),
        };
        for (Thread t : workers) t.start();
        for (Thread t : workers) t.join();

        long sum = sums[0] + sums[1];
        for (int i = 0; i < slots; i++)
            if (table.get(i) != null) sum += fold(2, digest(table.get(i)));
        return sum;
    }

    // ---- list ----

    static final class Cell {
        Cell next;
        final long value;

        Cell(long value) {
            this.value = value;
        }
    }

    record Box(long value) {}

    static long list(boolean full) {
        int length = full ? 1 << 22 : 1 << 18, steps = 16 * length;
        Rng rng = new Rng(7);
        long h = 0;
        Box[] array = new Box[length];
        for (int i = 0; i < length; i++) array[i] = new Box(rng.next());
        Cell head = new Cell(rng.next()), tail = head;
        for (int i = 1; i < length; i++) tail = tail.next = new Cell(rng.next());

        for (int i = 0; i < steps; i++) {
            long r = rng.next();
            tail = tail.next = new Cell(r);
            Cell dropped = head;
            head = dropped.next;
            dropped.next = null;
            h = fold(h, dropped.value);
            if (i % 32 == 0) array[(int) r & (length - 1)] = new Box(h);
        }
        for (Cell c = head; c != null; c = c.next) h = fold(h, c.value);
        for (Box b : array) h = fold(h, b.value);
        return h;
    }

    // ---- Driver ----

    static double maxRssMib() throws IOException {
        for (String line : Files.readAllLines(Path.of("/proc/self/status")))
            if (line.startsWith("VmHWM:")) return Long.parseLong(line.replaceAll("\\D", "")) / 1024.0;
        throw new IOException("the kernel reports no peak resident size");
    }

    static void report(String workload, String size, long checksum, long elapsedNs) throws IOException {
        String line = String.format(Locale.ROOT,
            "{\"workload\":\"%s\",\"size\":\"%s\",\"checksum\":\"%016x\",\"seconds\":%.4f,\"max_rss_mib\":%.1f",
            workload, size, checksum, elapsedNs / 1e9, maxRssMib());
        if (latencies != null) {
            Arrays.sort(latencies);
            int n = latencies.length;
            line += String.format(Locale.ROOT, ",\"max_stall_ms\":%.3f,\"p999_stall_ms\":%.3f",
                latencies[n - 1] / 1e6, latencies[n - 1 - n / 1000] / 1e6);
        }
        System.out.println(line + "}");
    }

    static long usage() {
        System.err.println("usage: Workloads trees|gcbench|splay|cache|threads|list small|full");
        System.err.println("       Workloads cache large");
        System.exit(2);
        return 0;
    }

    static long run(String workload, boolean full, boolean large) throws InterruptedException {
        return switch (workload) {
            case "trees" -> trees(full);
            case "gcbench" -> gcbench(full);
            case "splay" -> splay(full);
            case "cache" -> cache(full, large);
            case "threads" -> threads(full);
            case "list" -> list(full);
            default -> usage();
        };
    }

    public static void main(String[] args) throws Exception {
        if (args.length != 2) usage();
        boolean full = args[1].equals("full"), large = args[1].equals("large") && args[0].equals("cache");
        if (!(full || large || args[1].equals("small"))) usage();
        run(args[0], full, large);
        // The timed run starts from an empty heap, as the other collectors' runs do.
        System.gc();
        long start = System.nanoTime();
        long checksum = run(args[0], full, large);
        report(args[0], args[1], checksum, System.nanoTime() - start);
    }
}
