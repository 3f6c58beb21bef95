; What need not be a primitive. Each loop is a tail call, so lists may have any length.
(define else #t)
(define (not x) (eq? x #f))
(define (null? x) (eq? x '()))
(define (> a b) (< b a))
(define (remainder a b) (- a (* b (quotient a b))))

(define (fold f total items)
  (if (null? items) total (fold f (f (car items) total) (cdr items))))
(define (length items) (fold (lambda (item count) (+ count 1)) 0 items))
(define (reverse items) (fold cons '() items))
(define (append front back) (fold cons back (reverse front)))
(define (map f items) (reverse (fold (lambda (item done) (cons (f item) done)) '() items)))

; The list (0 1 ... count-1).
(define (iota count)
  (define (down n items) (if (< n 0) items (down (- n 1) (cons n items))))
  (down (- count 1) '()))

; Passes each guarded pair that has died to `clean-up`.
(define (reclaim-all clean-up)
  (let ((dead (reclaim)))
    (cond (dead (clean-up dead) (reclaim-all clean-up)))))
