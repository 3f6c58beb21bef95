;; Threads share a weak table and a guardian. What they keep must stay, and most of the rest must go.
(use-modules (ice-9 threads) (srfi srfi-1))

(define table (make-weak-key-hash-table))
(define guardian (make-guardian))
(define lock (make-mutex))

(define (work id)
  (let loop ((i 0) (kept '()))
    (if (= i 20000)
        kept
        (let ((key (list id i (make-string 20 #\k))))
          (with-mutex lock (hashq-set! table key (iota 8 i)))
          (when (zero? (modulo i 10)) (guardian (vector id i)))
          (when (zero? (modulo i 5000)) (usleep 100) (gc))
          (loop (+ i 1) (if (zero? (modulo i 100)) (cons key kept) kept))))))

(define kept (append-map join-thread (map (lambda (id) (call-with-new-thread (lambda () (work id)))) (iota 4))))

(define guarded
  (let wait ((count 0) (tries 0))
    (cond ((guardian) (wait (+ count 1) tries))
          ((or (> count 7000) (= tries 200)) count)
          (else (gc) (usleep 10000) (wait count (+ tries 1))))))
(gc)
(format #t "kept ~a~%" (count (lambda (key) (equal? (hashq-ref table key) (iota 8 (cadr key)))) kept))
(format #t "dropped ~a~%" (< (hash-fold (lambda (key value count) (+ count 1)) 0 table) 8000))
(format #t "finalized ~a~%" (> guarded 7000))
