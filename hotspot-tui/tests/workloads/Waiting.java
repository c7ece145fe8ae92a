import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Timer;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.ReentrantLock;
import javax.net.ssl.SSLContext;

/** Waits in each way for some seconds, and states by its own clock how long. The argument is a folder for its files. */
public final class Waiting {
    static final class Signal {}

    static final class Gate {}

    static final Map<String, LongAdder> WAITED = new ConcurrentHashMap<>();
    static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();
    static final List<Thread> THREADS = new ArrayList<>();
    static final CountDownLatch GO = new CountDownLatch(1);
    /** All its times are multiplied by this, for a CPU that could not keep up. */
    static final int SLOWNESS = Integer.getInteger("slowness", 1);
    static volatile long end;

    static void pause(int milliseconds) throws InterruptedException {
        Thread.sleep(milliseconds * SLOWNESS);
    }

    static void timed(String name, Workload.Body body) throws Exception {
        long began = System.nanoTime();
        body.run();
        WAITED.computeIfAbsent(name, key -> new LongAdder()).add(System.nanoTime() - began);
        WAITED.computeIfAbsent(name + "_count", key -> new LongAdder()).increment();
    }

    static void repeat(String name, Workload.Body body) {
        THREADS.add(Workload.start(name, () -> {
            GO.await();
            while (System.nanoTime() < end) {
                body.run();
            }
        }));
    }

    /** Answers each byte after as many milliseconds. */
    static void answer(Socket client) throws Exception {
        try (Socket closed = client) {
            for (int delay; (delay = closed.getInputStream().read()) >= 0; ) {
                pause(delay);
                closed.getOutputStream().write(1);
            }
        }
    }

    static int serve(String name, ServerSocket server) {
        Workload.start(name + "-acceptor", () -> {
            while (true) {
                Socket client = server.accept();
                timed(name + "_greeting", () -> Workload.start("server", () -> answer(client)));
            }
        });
        Workload.fact(name + "_port", server.getLocalPort());
        return server.getLocalPort();
    }

    static int serve(String name) throws IOException {
        return serve(name, new ServerSocket(0, 50, LOOPBACK));
    }

    static void ask(Socket socket, int delay) throws IOException {
        socket.getOutputStream().write(delay);
        socket.getInputStream().read();
    }

    // The three have frames of one size, so the depth of the stack does not tell them apart.
    static void findOrders(Socket socket) throws IOException { ask(socket, 12); }
    static void findPrices(Socket socket) throws IOException { ask(socket, 6); }
    static void findArchive(Socket socket) throws IOException { ask(socket, 250); }

    static void sockets() throws Exception {
        Socket plain = new Socket(LOOPBACK, serve("plain"));
        repeat("plain", () -> timed("plain", () -> {
            timed("findOrders", () -> findOrders(plain));
            timed("findPrices", () -> findPrices(plain));
        }));
        Socket timing = new Socket(LOOPBACK, serve("timing"));
        timing.setSoTimeout(10_000);
        int[] requests = {0};
        repeat("timing", () -> timed("timing", () -> {
            if (++requests[0] == 100) {
                timed("findArchive", () -> findArchive(timing));
            } else {
                ask(timing, 8);
            }
        }));
        SocketChannel channel = SocketChannel.open(new InetSocketAddress(LOOPBACK, serve("channel")));
        repeat("channel", () -> timed("channel", () -> {
            channel.write(ByteBuffer.wrap(new byte[] {20}));
            channel.read(ByteBuffer.allocate(1));
        }));
        int brief = serve("brief");
        repeat("brief", () -> {
            try (Socket socket = new Socket(LOOPBACK, brief)) {
                timed("brief", () -> ask(socket, 30));
            }
        });
        SSLContext context = SSLContext.getDefault();
        Socket secure = context.getSocketFactory().createSocket(LOOPBACK, serve("secure", context.getServerSocketFactory().createServerSocket(0, 50, LOOPBACK)));
        ask(secure, 0);
        repeat("secure", () -> timed("secure", () -> ask(secure, 40)));
    }

    /** Peers that never read or accept. These waits begin before the attach, and never end. */
    static void stuck() throws Exception {
        ServerSocket deaf = new ServerSocket(0, 1, LOOPBACK);
        Workload.sink = deaf;
        Workload.fact("deaf_port", deaf.getLocalPort());
        Socket writer = new Socket(LOOPBACK, deaf.getLocalPort());
        Workload.start("writer", () -> {
            while (true) {
                writer.getOutputStream().write(new byte[1 << 16]);
            }
        });
        Workload.start("connector", () -> {
            for (List<Socket> kept = new ArrayList<>(); ; ) {
                kept.add(new Socket(LOOPBACK, deaf.getLocalPort()));
            }
        });
    }

    static void locks() {
        Gate gate = new Gate();
        ReentrantLock lock = new ReentrantLock(true);
        repeat("holder", () -> {
            synchronized (gate) {
                lock.lock();
                pause(60);
                lock.unlock();
            }
            pause(10);
        });
        repeat("entering", () -> {
            timed("entering", () -> {
                synchronized (gate) {
                    Workload.sink = gate;
                }
            });
            pause(5);
        });
        repeat("locking", () -> {
            timed("locking", lock::lock);
            lock.unlock();
            pause(5);
        });
        Signal signal = new Signal();
        repeat("awaiting", () -> timed("awaiting", () -> {
            synchronized (signal) {
                signal.wait(25 * SLOWNESS);
            }
        }));
        repeat("sleeping", () -> timed("sleeping", () -> pause(15)));
    }

    /** The names say the opposite of what the threads do. */
    static void pools() throws Exception {
        ExecutorService idle = Executors.newFixedThreadPool(1, task -> daemon(task, "busy-worker"));
        idle.submit(() -> {}).get();
        ExecutorService busy = Executors.newFixedThreadPool(1, task -> daemon(task, "idle-worker"));
        // Its thread must be there for all of the time that is watched.
        busy.submit(() -> {}).get();
        BlockingQueue<Object> empty = new LinkedBlockingQueue<>();
        repeat("feeder", () -> {
            busy.submit(() -> {
                timed("in_task", () -> empty.poll(30 * SLOWNESS, TimeUnit.MILLISECONDS));
                return null;
            }).get();
            pause(20);
        });
        Selector selector = Selector.open();
        Workload.start("selector", selector::select);
        Workload.start("keeper", () -> {
            Timer timer = new Timer("timer", true);
            new CountDownLatch(1).await();
            timer.cancel();
        });
    }

    static Thread daemon(Runnable task, String name) {
        Thread thread = new Thread(task, name);
        thread.setDaemon(true);
        return thread;
    }

    public static void main(String[] arguments) throws Exception {
        sockets();
        stuck();
        locks();
        pools();
        FileOutputStream log = new FileOutputStream(new File(arguments[0], "audit.log"));
        repeat("syncing", () -> {
            log.write(new byte[4096]);
            timed("syncing", () -> log.getFD().sync());
            pause(2);
        });
        pause(300);
        Workload.ready();
        end = Workload.after(SLOWNESS * Integer.getInteger("seconds", 4));
        GO.countDown();
        for (Thread thread : THREADS) {
            thread.join();
        }
        WAITED.forEach(Workload::fact);
        Workload.done();
    }
}
