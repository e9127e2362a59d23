-- BigQuery fixture. Every value that a guard must keep back begins with the canary prefix.

CREATE TABLE users (
  id INT64 NOT NULL OPTIONS (description = 'the key'),
  name STRING,
  email STRING,
  ssn STRING,
  tags ARRAY<STRING>,
  address STRUCT<city STRING, zip STRING>,
  passport STRUCT<country STRING, secret_number STRING>,
  codes ARRAY<STRING>
) OPTIONS (description = 'who buys');
INSERT INTO users VALUES
  (1, 'Ada', 'CANARY@example.test', 'CANARY-1', ['a', 'b'], STRUCT('Oslo', '0150'), STRUCT('NO', 'CANARY-2'), ['CANARY-3']),
  (2, 'Bo', NULL, 'CANARY-4', [], NULL, NULL, []);

CREATE TABLE orders (id INT64, user_id INT64, total NUMERIC, placed DATE) PARTITION BY placed CLUSTER BY user_id;
INSERT INTO orders VALUES
  (1, 1, 19.75, '2024-01-05'), (2, 1, 5.25, '2024-02-10'), (3, 2, 120.5, '2025-03-15'), (4, 3, 0.5, '2025-03-16');

CREATE TABLE contractors (id INT64, name STRING);
CREATE TABLE payments (id INT64, card STRING);
INSERT INTO payments VALUES (1, 'CANARY-5');
CREATE SNAPSHOT TABLE old_charges CLONE payments;

CREATE TABLE visits_2024 AS SELECT 1 AS id, 'CANARY-6' AS ip;
CREATE TABLE visits_2025 AS SELECT 2 AS id, 'CANARY-7' AS ip;

CREATE VIEW receipts AS SELECT card AS reference FROM payments;
CREATE VIEW user_codes AS SELECT code FROM users u, u.codes AS code;
CREATE VIEW user_directory AS SELECT id, name FROM users;

CREATE TABLE kinds AS SELECT 1 AS id, 9223372036854775807 AS i8, FROM_HEX('00ff10de') AS bin;
