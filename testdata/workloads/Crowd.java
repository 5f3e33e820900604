import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;

/** Starts 200 threads that wait in three ways, and then makes the JVM's own code write through a null pointer. */
public class Crowd {
    static final int THREADS = 200;
    static final Object MONITOR = new Object();

    static void waitForEver(int way) {
        try {
            while (true) {
                switch (way) {
                    case 0 -> Thread.sleep(Long.MAX_VALUE);
                    case 1 -> LockSupport.park();
                    default -> {
                        synchronized (MONITOR) {
                            MONITOR.wait();
                        }
                    }
                }
            }
        } catch (InterruptedException interruption) {
            throw new IllegalStateException(interruption);
        }
    }

    public static void main(String[] words) throws Exception {
        var started = new CountDownLatch(THREADS);
        for (int id = 0; id < THREADS; id++) {
            int way = id % 3;
            new Thread(() -> {
                started.countDown();
                waitForEver(way);
            }).start();
        }
        started.await();
        var field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
        field.setAccessible(true);
        ((sun.misc.Unsafe) field.get(null)).putInt(0, 0);
    }
}
