-- A small shop, for Postgres and MySQL alike.
CREATE TABLE products (id int PRIMARY KEY, name varchar(40) NOT NULL, price decimal(8, 2) NOT NULL);
CREATE TABLE orders (
    id int PRIMARY KEY,
    product_id int NOT NULL,
    quantity int NOT NULL,
    placed date NOT NULL,
    FOREIGN KEY (product_id) REFERENCES products (id)
);
INSERT INTO products VALUES (1, 'Kettle', 34.90), (2, 'Teapot', 21.50), (3, 'Mug', 7.00);
INSERT INTO orders VALUES (1, 1, 1, '2026-03-02'), (2, 3, 4, '2026-03-02'), (3, 2, 1, '2026-03-09');
