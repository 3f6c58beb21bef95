; A cache that forgets a list when the program does, and files that are closed when they are lost.
(define sums (make-weak-table))
(define (sum items)
  (or (table-ref sums items)
      (let ((total (fold + 0 items)))
        (table-set! sums items total)
        total)))

(define kept (iota 100))
(print (sum kept) " " (sum (iota 10)) " " (sum kept))
(collect)
(print "sums still cached: " (table-count sums))

(define (open name) (guard! (cons 'file name)))
(define log (open "log"))
(open "draft")
(collect)
(reclaim-all (lambda (file) (print "closing " (cdr file))))
