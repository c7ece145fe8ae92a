package shop;

import com.zaxxer.hikari.HikariDataSource;
import jakarta.servlet.ServletException;
import jakarta.servlet.annotation.WebServlet;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.io.OutputStream;
import java.sql.SQLException;
import javax.sql.DataSource;

/** Each path has one fault, and any other path has none. */
@WebServlet(urlPatterns = "/", loadOnStartup = 1)
public final class Shop extends HttpServlet {
    private final OrderDao orders = new OrderDao(pool(20));
    private final StockDao stock = new StockDao(pool(2));
    private final AuditLog log = new AuditLog();
    private final Catalog catalog = new Catalog();

    private static DataSource pool(int size) {
        HikariDataSource pool = new HikariDataSource();
        pool.setDriverClassName("org.postgresql.Driver");
        pool.setJdbcUrl("jdbc:postgresql://127.0.0.1:" + Integer.getInteger("database.port") + "/postgres?user=shop");
        pool.setMaximumPoolSize(size);
        return pool;
    }

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException, ServletException {
        try {
            switch (request.getRequestURI()) {
                case "/slow-query" -> orders.find("select pg_sleep(0.2)");
                case "/empty-pool" -> stock.reserve();
                case "/synced-log" -> log.append("paid");
                case "/regex" -> Coupons.isValid("a".repeat(28));
                case "/hash-code" -> catalog.total();
                case "/exceptions" -> Form.countNumbers("name,".repeat(1000).split(","));
                case "/gzip" -> Archive.pack(OutputStream.nullOutputStream());
                case "/tiny-writes" -> Receipt.print("paid\n".repeat(1000));
                default -> orders.find("select 1");
            }
        } catch (SQLException failure) {
            throw new ServletException(failure);
        }
        response.getWriter().println("served");
    }
}
