CREATE DATABASE app CHARACTER SET utf8mb4;
USE app;
CREATE TABLE users (
    id BIGINT PRIMARY KEY, name VARCHAR(50), email VARCHAR(80), plan ENUM('free', 'pro'), balance DECIMAL(10, 2), visits INT,
    score DOUBLE, active TINYINT, country CHAR(2), created DATETIME, updated DATETIME, bio VARCHAR(200)
);
INSERT INTO users
SELECT seq, CONCAT('user-', seq), CONCAT('user-', seq, '@example.org'), 1 + seq % 2, seq / 100, seq % 1000,
    seq / 8, 1, 'NL', '2024-01-02 03:04:05', '2025-01-02 03:04:05', REPEAT('Some words. ', 6)
FROM seq_1_to_250000;
CREATE USER app@'127.0.0.1' IDENTIFIED BY 'demo';
GRANT SELECT ON app.* TO app@'127.0.0.1';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO app@'127.0.0.1';
