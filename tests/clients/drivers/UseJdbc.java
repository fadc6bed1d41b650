import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;

public class UseJdbc {
  public static void main(String[] arguments) throws SQLException {
    String url = "jdbc:postgresql://localhost:" + System.getenv("PORT") + "/shop?sslmode=verify-full"
        + "&sslrootcert=certs/ca.crt&sslcert=certs/support-bot.crt&sslkey=certs/support-bot.pk8";
    List<Connection> connections = new ArrayList<>();
    List<PreparedStatement> statements = new ArrayList<>();
    for (int index = 0; index < 5; index++) {
      connections.add(DriverManager.getConnection(url, "support-bot", System.getenv("TOKEN")));
      statements.add(connections.get(index).prepareStatement("SELECT * FROM orders WHERE id <= ?"));
    }
    // From its fifth run the driver names the statement, and then asks for binary results.
    for (int run = 0; run < 8; run++) {
      for (PreparedStatement statement : statements) {
        statement.setInt(1, 2);
        expect("[1|paid|10.50|{\"wrap\": true}]", list(statement.executeQuery(), "id", "status", "total", "details"));
      }
    }
    transactions(connections.get(0));
    metadata(connections.get(1).getMetaData());
    ResultSet orders = statements.get(2).executeQuery();
    expect("orders", orders.getMetaData().getTableName(1));
    expect("order_status", orders.getMetaData().getColumnTypeName(3));
    orders.next();
    expect("[gift, red]", List.of((String[]) orders.getArray("tags").getArray()));
  }

  static void transactions(Connection connection) throws SQLException {
    connection.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
    expect("" + Connection.TRANSACTION_REPEATABLE_READ, connection.getTransactionIsolation());
    connection.setAutoCommit(false);
    Statement statement = connection.createStatement();
    Savepoint savepoint = connection.setSavepoint();
    try {
      statement.executeQuery("SELECT * FROM secret_staff");
      throw new AssertionError("not refused");
    } catch (SQLException refusal) {
      expect("42501", refusal.getSQLState());
    }
    connection.rollback(savepoint);
    statement.setFetchSize(100);
    expect("250", list(statement.executeQuery("SELECT id FROM events"), "id").size());
    connection.commit();
    expect("true public", connection.isValid(5) + " " + connection.getSchema());
  }

  static void metadata(DatabaseMetaData metadata) throws SQLException {
    expect("[paid_orders]", list(metadata.getTables(null, "public", "%", new String[] {"VIEW"}), "TABLE_NAME"));
    expect("[ref, name, email]", list(metadata.getColumns(null, "public", "customers", "%"), "COLUMN_NAME"));
    expect("[id]", list(metadata.getPrimaryKeys(null, "public", "orders"), "COLUMN_NAME"));
    expect("[customers]", list(metadata.getImportedKeys(null, "public", "orders"), "PKTABLE_NAME"));
    expect("[]", list(metadata.getExportedKeys(null, "public", "orders"), "FKTABLE_NAME"));
    expect("[orders_pkey, orders_by_customer]",
        list(metadata.getIndexInfo(null, "public", "orders", false, true), "INDEX_NAME"));
    System.out.println(list(metadata.getCatalogs(), "TABLE_CAT"));
    System.out.println(list(metadata.getSchemas(), "TABLE_SCHEM"));
    System.out.println(list(metadata.getTables(null, null, "%", null), "TABLE_NAME", "REMARKS"));
    System.out.println(list(metadata.getColumns(null, null, "%", "%"), "COLUMN_NAME", "REMARKS", "COLUMN_DEF"));
    System.out.println(list(metadata.getTablePrivileges(null, null, "%"), "TABLE_NAME"));
    System.out.println(list(metadata.getTypeInfo(), "TYPE_NAME"));
    System.out.println(list(metadata.getUDTs(null, null, "%", null), "TYPE_NAME"));
    System.out.println(list(metadata.getFunctions(null, "public", "%"), "FUNCTION_NAME"));
    System.out.println(metadata.getSQLKeywords() + metadata.getMaxColumnNameLength());
  }

  static List<String> list(ResultSet rows, String... columns) throws SQLException {
    List<String> lines = new ArrayList<>();
    while (rows.next()) {
      List<String> values = new ArrayList<>();
      for (String column : columns) {
        values.add(rows.getString(column));
      }
      lines.add(String.join("|", values));
    }
    return lines;
  }

  static void expect(String expected, Object actual) {
    if (!expected.equals(actual.toString())) {
      throw new AssertionError("expected " + expected + ", got " + actual);
    }
  }
}
