CREATE DATABASE app CHARACTER SET utf8mb4;
USE app;
CREATE TABLE items (
    id INT PRIMARY KEY,
    owner INT,
    name VARCHAR(50),
    email VARCHAR(50),
    state ENUM('open', 'closed'),
    price DECIMAL(10, 2),
    created DATETIME,
    note TEXT,
    KEY (owner)
);
INSERT INTO items
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 999)
SELECT n, n DIV 10, CONCAT('item ', n), CONCAT(n, '@example.org'), 'open', n / 4, NOW(), REPEAT('x', 100) FROM numbers;

CREATE USER cache IDENTIFIED BY 'secret';
GRANT SELECT ON app.* TO cache;
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cache;
