CREATE TABLE `stock` (
  `id` INT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  `sku` VARCHAR(20) NOT NULL,
  `state` ENUM('new', 'used') NOT NULL DEFAULT 'new',
  `count` INT NOT NULL,
  `added` DATE NOT NULL,
  UNIQUE KEY `by_sku` (`sku`)
) ENGINE=InnoDB;
