package shop;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import javax.sql.DataSource;

record StockDao(DataSource pool) {
    void reserve() throws SQLException {
        Connection connection = pool.getConnection(); // waits here
        try (connection; Statement statement = connection.createStatement()) {
            statement.execute("select pg_sleep(0.02)");
        }
    }
}
