import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.util.Random;

/** Transactions against H2 in memory, on two threads. */
public final class Database {
    static final String URL = "jdbc:h2:mem:bank;DB_CLOSE_DELAY=-1;DB_CLOSE_ON_EXIT=FALSE;LOCK_TIMEOUT=60000";

    static void serve(int firstAccount) throws Exception {
        Connection connection = DriverManager.getConnection(URL);
        connection.setAutoCommit(false);
        PreparedStatement read = connection.prepareStatement("SELECT SUM(balance) FROM account WHERE id BETWEEN ? AND ?");
        PreparedStatement write = connection.prepareStatement("UPDATE account SET balance = balance + 1 WHERE id = ?");
        for (Random random = new Random(firstAccount); ; Trouble.ROUNDS.increment()) {
            int id = firstAccount + random.nextInt(1000);
            read.setInt(1, id);
            read.setInt(2, id + 10);
            try (ResultSet rows = read.executeQuery()) {
                rows.next();
            }
            write.setInt(1, id);
            write.executeUpdate();
            connection.commit();
        }
    }

    public static void main(String[] arguments) throws Exception {
        DriverManager.getConnection(URL).createStatement().execute(
                "CREATE TABLE account(id INT PRIMARY KEY, balance BIGINT) AS SELECT x, 0 FROM SYSTEM_RANGE(0, 2020)");
        Workload.start("teller-0", () -> serve(0));
        Workload.start("teller-1", () -> serve(1000));
        Workload.ready();
        while (true) {
            Workload.fact("rounds", Trouble.ROUNDS.sum());
            Workload.done();
        }
    }
}
