SELECT id, CONCAT(sku, '/', state), DATE_FORMAT(added, '%Y-%m'), count / 2, IF(count < 3, 'low', 'ok')
FROM stock ORDER BY id;
