INSERT INTO stock (sku, count, added) VALUES ('bolt', 5, '2024-01-31'), ('nut', 2, '2024-03-02');
INSERT IGNORE INTO stock (sku, count, added) VALUES ('nut', 99, '2024-04-01');
INSERT INTO stock (sku, count, added) VALUES ('bolt', 4, '2024-05-01')
  ON DUPLICATE KEY UPDATE count = count + VALUES(count);
