-- Fills the hash stu_<Sid> for each new student. The plug-in needs: key_prefixes = ["stu_"]
CREATE TABLE Student (
    Sid INT PRIMARY KEY,
    Sname VARCHAR(50) NOT NULL,
    Sage INT,
    Sgen VARCHAR(10),
    Sdept VARCHAR(50)
);

CREATE TRIGGER student_to_redis AFTER INSERT ON Student FOR EACH ROW
    DO redis_hset(CONCAT('stu_', NEW.Sid),
        'Sid', NEW.Sid, 'Sname', NEW.Sname, 'Sage', NEW.Sage, 'Sgen', NEW.Sgen, 'Sdept', NEW.Sdept);
