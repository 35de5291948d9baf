-- The demo's database.
CREATE DATABASE shop CHARACTER SET utf8mb4;
USE shop;

CREATE TABLE users (
    id INT PRIMARY KEY AUTO_INCREMENT,
    name VARCHAR(50) NOT NULL,
    plan ENUM('free', 'pro') NOT NULL,
    balance DECIMAL(10, 2) NOT NULL,
    settings JSON
);
INSERT INTO users (name, plan, balance, settings) VALUES
    ('user-one', 'free', 12.50, '{"theme": "dark"}'),
    ('user-two', 'pro', 99.00, NULL);

CREATE TABLE orders (id INT PRIMARY KEY, user_id INT NOT NULL, KEY (user_id));
INSERT INTO orders VALUES (1, 1);

CREATE TABLE order_lines (
    order_id INT,
    line INT,
    item VARCHAR(50) NOT NULL,
    PRIMARY KEY (order_id, line)
);
INSERT INTO order_lines VALUES (1, 1, 'keyboard'), (1, 2, 'mouse');

CREATE USER mycache@'127.0.0.1' IDENTIFIED BY 'demo';
GRANT SELECT, INSERT, UPDATE, DELETE ON shop.* TO mycache@'127.0.0.1';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO mycache@'127.0.0.1';
