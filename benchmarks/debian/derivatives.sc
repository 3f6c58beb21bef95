;;; Differentiates an expression again and again, and prints the size of each result.
(define (sum a b)
  (cond ((eqv? a 0) b)
        ((eqv? b 0) a)
        (else (list '+ a b))))

(define (product a b)
  (cond ((or (eqv? a 0) (eqv? b 0)) 0)
        ((eqv? a 1) b)
        ((eqv? b 1) a)
        (else (list '* a b))))

(define (derive e)
  (cond ((number? e) 0)
        ((symbol? e) (if (eq? e 'x) 1 0))
        (else
         (let ((a (cadr e)))
           (case (car e)
             ((+) (sum (derive a) (derive (caddr e))))
             ((*) (sum (product (derive a) (caddr e)) (product a (derive (caddr e)))))
             ((sin) (product (list 'cos a) (derive a)))
             ((cos) (product (product -1 (list 'sin a)) (derive a)))
             (else (product e (derive a))))))))

(define (size e)
  (if (pair? e) (+ (size (car e)) (size (cdr e))) 1))

(define (nth-derivative e n)
  (if (= n 0) e (nth-derivative (derive e) (- n 1))))

(do ((round 0 (+ round 1))
     (recent (make-vector 4 0)))
    ((= round 100))
  (vector-set! recent (modulo round 4)
               (nth-derivative (list '* (list 'sin (list '* 'x round)) '(exp (* x x))) (+ 6 (modulo round 4))))
  (write (size (vector-ref recent (modulo (+ round 1) 4))))
  (newline))
