-- Keeps the string imp:<username>, built from a join. The plug-in needs: key_prefixes = ["imp:"]
CREATE TABLE team (id INT PRIMARY KEY, name VARCHAR(50) NOT NULL);
CREATE TABLE account (
    username VARCHAR(50) PRIMARY KEY,
    email VARCHAR(100) NOT NULL,
    team_id INT REFERENCES team (id)
);

DELIMITER //

CREATE PROCEDURE account_to_redis(changed VARCHAR(50))
    DO redis_set(CONCAT('imp:', changed), (
        SELECT CONCAT_WS('|', account.email, team.name)
        FROM account LEFT JOIN team ON team.id = account.team_id
        WHERE account.username = changed)) //

CREATE TRIGGER account_inserted AFTER INSERT ON account FOR EACH ROW
    CALL account_to_redis(NEW.username) //

CREATE TRIGGER account_updated AFTER UPDATE ON account FOR EACH ROW
BEGIN
    IF CAST(OLD.username AS BINARY) <> CAST(NEW.username AS BINARY) THEN
        DO redis_del(CONCAT('imp:', OLD.username));
    END IF;
    CALL account_to_redis(NEW.username);
END //

CREATE TRIGGER account_deleted AFTER DELETE ON account FOR EACH ROW
    DO redis_del(CONCAT('imp:', OLD.username)) //

DELIMITER ;
