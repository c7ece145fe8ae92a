import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.locks.ReentrantLock;

/** A small shop with the usual troubles: it allocates, contends, collects, hoards and waits for its bank. */
public final class Demo {
    static final class Order {
        final int item;
        final byte[] payload;

        Order(int item, int bytes) {
            this.item = item;
            this.payload = new byte[bytes];
        }
    }

    static final class Inventory {
        /** About a quarter of the heap, so that the demo can be left running. */
        private static final long MOST_KEPT = Runtime.getRuntime().maxMemory() / 2500;

        private final Map<Integer, Integer> sold = new HashMap<>();
        private final List<Order> history = new ArrayList<>();

        synchronized void reserve(Order order) throws InterruptedException {
            sold.merge(order.item, 1, Integer::sum);
            if (history.size() < MOST_KEPT) {
                history.add(order);
            }
            // A call to the warehouse, made while holding the lock.
            Thread.sleep(2);
        }
    }

    private static final Inventory INVENTORY = new Inventory();
    private static final ReentrantLock JOURNAL_LOCK = new ReentrantLock();
    private static final ArrayDeque<String> JOURNAL = new ArrayDeque<>();
    private static volatile long checksum;

    static List<Order> parseBasket(Random random) {
        List<Order> basket = new ArrayList<>();
        for (int i = 0; i < 400; i++) {
            basket.add(new Order(random.nextInt(5000), 32 << random.nextInt(7)));
        }
        return basket;
    }

    static long price(List<Order> basket) {
        long total = 0;
        for (Order order : basket) {
            for (int day = 1; day < 200; day++) {
                total += (order.item * 31L + total) % day;
            }
        }
        return total;
    }

    static String renderReceipt(List<Order> basket) {
        StringBuilder receipt = new StringBuilder();
        for (Order order : basket.subList(0, 50)) {
            receipt.append(String.format("%05d %d%n", order.item, order.payload.length));
        }
        return receipt.toString();
    }

    static void record(String entry, int flushMillis) throws InterruptedException {
        JOURNAL_LOCK.lock();
        try {
            JOURNAL.add(entry);
            if (JOURNAL.size() > 20_000) {
                JOURNAL.remove();
            }
            if (flushMillis > 0) {
                Thread.sleep(flushMillis);
            }
        } finally {
            JOURNAL_LOCK.unlock();
        }
    }

    static void serve() {
        Random random = new Random();
        try {
            while (true) {
                List<Order> basket = parseBasket(random);
                checksum += price(basket);
                INVENTORY.reserve(basket.get(0));
                record(renderReceipt(basket), 0);
            }
        } catch (InterruptedException closing) {
            Thread.currentThread().interrupt();
        }
    }

    static void authorize(Socket bank) throws IOException {
        bank.getOutputStream().write(1);
        bank.getInputStream().read();
    }

    static void takePayments(Socket bank) {
        try {
            while (true) {
                authorize(bank);
            }
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    static void playTheBank(Socket shop) {
        try {
            while (shop.getInputStream().read() >= 0) {
                Thread.sleep(250);
                shop.getOutputStream().write(1);
            }
        } catch (IOException | InterruptedException failure) {
            throw new IllegalStateException(failure);
        }
    }

    public static void main(String[] arguments) throws IOException, InterruptedException {
        try (ServerSocket listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            Socket bank = new Socket(listener.getInetAddress(), listener.getLocalPort());
            Socket shop = listener.accept();
            new Thread(() -> takePayments(bank), "payments").start();
            new Thread(() -> playTheBank(shop), "bank").start();
        }
        for (int i = 1; i <= 5; i++) {
            new Thread(Demo::serve, "checkout-" + i).start();
        }
        while (true) {
            Thread.sleep(4000);
            record("flushed", 300);
        }
    }
}
