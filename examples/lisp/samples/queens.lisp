; Counts the ways to place six queens, making many short-lived lists and scopes.
(define (safe? column placed distance)
  (or (null? placed)
      (let ((gap (- column (car placed))))
        (and (not (or (= gap 0) (= gap distance) (= gap (- distance))))
             (safe? column (cdr placed) (+ distance 1))))))

(define (solutions size placed)
  (if (= (length placed) size)
      1
      (fold + 0 (map (lambda (column)
                       (if (safe? column placed 1) (solutions size (cons column placed)) 0))
                     (iota size)))))

(print (solutions 6 '()))
