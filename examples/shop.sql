-- The sample shop that `sqldock demo` makes. Every name in it is made up.
CREATE TABLE customers (
  id    INTEGER PRIMARY KEY,
  name  TEXT NOT NULL,
  email TEXT NOT NULL UNIQUE,
  city  TEXT
);
CREATE TABLE products (
  id          INTEGER PRIMARY KEY,
  name        TEXT NOT NULL,
  price_cents INTEGER NOT NULL CHECK (price_cents >= 0)
);
CREATE TABLE orders (
  id          INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers (id),
  placed_on   DATE NOT NULL,
  status      TEXT NOT NULL DEFAULT 'open'
);
CREATE INDEX orders_by_customer ON orders (customer_id);
CREATE TABLE order_items (
  order_id   INTEGER NOT NULL REFERENCES orders (id) ON DELETE CASCADE,
  product_id INTEGER NOT NULL REFERENCES products (id),
  quantity   INTEGER NOT NULL,
  PRIMARY KEY (order_id, product_id)
);
CREATE VIEW open_orders AS SELECT id, customer_id, placed_on FROM orders WHERE status = 'open';
INSERT INTO customers VALUES
  (1, 'Harbour Café', 'harbour@example.com', 'Porto'),
  (2, 'Night Owl Books', 'owl@example.com', 'Leeds'),
  (3, 'Studio Nord', 'nord@example.com', 'Tromsø'),
  (4, 'The Corner Bakery', 'corner@example.com', NULL);
INSERT INTO products VALUES
  (1, 'Espresso beans, 1 kg', 2450), (2, 'Filter papers', 475), (3, 'Hand grinder', 6900), (4, 'Milk jug', 1525);
INSERT INTO orders VALUES
  (1, 1, '2026-09-02', 'shipped'), (2, 1, '2026-10-07', 'shipped'), (3, 2, '2026-10-19', 'shipped'),
  (4, 3, '2026-11-11', 'open'), (5, 1, '2026-11-23', 'open'), (6, 4, '2026-11-30', 'cancelled');
INSERT INTO order_items VALUES
  (1, 1, 6), (1, 4, 2), (2, 1, 8), (3, 2, 3), (3, 3, 1), (4, 1, 2), (4, 3, 1), (5, 1, 5), (5, 2, 10), (6, 4, 1);
